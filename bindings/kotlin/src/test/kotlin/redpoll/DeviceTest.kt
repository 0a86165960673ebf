package redpoll

import kotlinx.coroutines.CompletableDeferred
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitCancellation
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.flow.filterIsInstance
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.flow.take
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import org.junit.jupiter.api.Timeout
import org.junit.jupiter.api.io.TempDir
import java.io.File
import java.io.IOException
import kotlin.test.AfterTest
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertSame
import kotlin.test.assertTrue

/** Against the real server. */
@Timeout(120)
class DeviceTest {
    @TempDir
    lateinit var folder: File
    private lateinit var server: Server
    private val url get() = server.url
    private val examples = points(200)

    private fun serve(epochs: Int = 20, more: String = "") {
        server = Server(folder, "[local]\nepochs = $epochs\n[federation]\nrounds = 3\nconcurrency = 1$more")
    }

    private fun status() = server.status()

    private val token get() = server.token
    private val state get() = File(folder, "device")

    private fun options(token: String = this.token) = DeviceOptions("job", state, token, keepsModel = true)

    @AfterTest
    fun stop() {
        server.close()
    }

    @Test
    fun `it finishes a job over a line that fails, and tells of each task`() = runBlocking {
        serve()
        var requests = 0
        val line = HttpTransport(url)
        val failing = Transport { line.send(it).also { if (++requests % 5 == 0) throw IOException("lost") } }
        val device = Device(failing, options(), { examples })
        val ends =
            async(start = CoroutineStart.UNDISPATCHED) {
                device.events.filterIsInstance<Event.TaskEnded>().take(3).toList()
            }
        val outcome = device.run()
        assertEquals(true to 3L, outcome.finished to outcome.accepted)
        assertEquals(listOf(1L, 2L, 3L), ends.await().map { it.accepted })
        device.model()!!.use { assertTrue(it.accuracy(examples) > 0.9) }
    }

    @Test
    fun `a scheduler's runs are one device`() = runBlocking {
        serve()
        val outcomes = List(4) { Device(url, options(), { examples }).runOnce() }
        assertEquals(listOf(false, false, false, true), outcomes.map { it.finished })
        assertEquals(1, outcomes.distinctBy { it.device }.size)
    }

    @Test
    fun `cancelling stops training and gives the task back`() = runBlocking {
        serve(epochs = 100_000)
        val device = Device(url, options(), { points(5000) })
        val run = launch { device.run() }
        device.events.first { it is Event.Step }
        assertFailsWith<IllegalStateException> { device.run() }
        run.cancelAndJoin()
        assertContains(status(), "\"returned\":1")
    }

    @Test
    fun `cancelling during a check-in gives the task back`() = runBlocking {
        serve()
        val line = HttpTransport(url)
        val offered = CompletableDeferred<Unit>()
        val slow = Transport { request ->
            val response = line.send(request)
            if (request.path.endsWith("/check-in") && offered.complete(Unit)) awaitCancellation()
            response
        }
        val run = launch { Device(slow, options(), { examples }).run() }
        offered.await()
        run.cancelAndJoin()
        assertContains(status(), "\"returned\":1")
    }

    @Test
    fun `the data source's exception reaches the app, and the server hears only that it failed`() = runBlocking {
        serve()
        val secret = IOException("diary.csv is locked")
        assertSame(secret, assertFailsWith<IOException> { Device(url, options(), { throw secret }).run() })
        assertContains(status(), "declined_failed")
        assertTrue("diary" !in status())
    }

    @Test
    fun `the timeouts end a run`() = runBlocking {
        serve()
        val missing = Device(url, DeviceOptions("other", state, token, jobTimeoutMs = 1), { examples })
        assertEquals(RedpollException.Kind.NOT_FOUND, assertFailsWith<RedpollException> { missing.run() }.kind)
        val away = Device({ throw IOException("lost") }, DeviceOptions("job", state, serverTimeoutMs = 1), { examples })
        assertContains(assertFailsWith<RedpollException> { away.run() }.message!!, "lost")
    }

    @Test
    fun `below the failure limit a run goes on`() = runBlocking {
        serve(more = "\ndeadline = '2s'")
        var calls = 0
        val options = DeviceOptions("job", state, token, failureLimit = 2, longestWaitMs = 20)
        val outcome = Device(url, options, { if (++calls == 1) throw IOException("locked") else examples }).run()
        assertEquals(Triple(true, 1L, 3L), Triple(outcome.finished, outcome.declined, outcome.accepted))
    }

    @Test
    fun `when the conditions fail it gives its task back and waits`() = runBlocking {
        serve(epochs = 100_000)
        var calls = 0
        val device = Device(url, DeviceOptions("job", state, token, mayTrain = { ++calls < 50 }), { examples })
        assertEquals(0L, device.runOnce().accepted)
        assertContains(status(), "\"returned\":1")
        assertEquals("conditions", device.runOnce().reason)
    }

    @Test
    fun `the exception of the conditions reaches the app, and the task is given back`() = runBlocking {
        serve(epochs = 100_000)
        var calls = 0
        val own = ArithmeticException()
        val options = DeviceOptions("job", state, token, mayTrain = { ++calls < 50 || throw own })
        assertSame(own, assertFailsWith<ArithmeticException> { Device(url, options, { examples }).run() })
        assertContains(status(), "\"returned\":1")
    }

    @Test
    fun `a demand that would be no demand is an error, and info stays text`() = runBlocking {
        serve()
        val cases = mapOf(
            DeviceOptions("job", state, token, maxClipNorm = Double.NaN) to "maxClipNorm cannot be 'NaN'",
            DeviceOptions("job", state, token, maxClipNorm = 0.0) to "maxClipNorm must be above 0",
            DeviceOptions("job", state, token, maxEpsilon = 8.0) to "needs a delta",
            DeviceOptions("job", state, token, minNoise = 1.0) to "needs the unmasker's key",
            DeviceOptions("job", state, token, unmaskerKey = "") to "unmaskerKey must be some text",
        )
        for ((options, part) in cases) {
            val failure = assertFailsWith<RedpollException> { Device(url, options, { examples }).run() }
            assertContains(failure.message!!, part)
        }
        val line = HttpTransport(url)
        val bodies = StringBuilder()
        val watched = Transport { line.send(it.also { bodies.append(it.body.decodeToString()) }) }
        Device(watched, DeviceOptions("job", state, token, info = mapOf("a" to "\"\\\n🐦")), { examples }).runOnce()
        assertContains(bodies, """{"a":"\"\\\n🐦","platform":"jvm"}""")
    }

    @Test
    fun `it asks for a fresh token when its credential is refused, and keeps its update`() = runBlocking {
        serve()
        var asked = 0
        val fresh = suspend { if (++asked in 2..12) throw IOException("offline") else token }
        val line = HttpTransport(url)
        val expired = """{"error":{"reason":"unauthorized","message":"expired"}}""".encodeToByteArray()
        val expiring = Transport {
            if (it.method == "PUT" && asked == 1) Response(401, emptyMap(), expired) else line.send(it)
        }
        val options = DeviceOptions("job", state, longestWaitMs = 10, freshToken = fresh)
        assertEquals(3, Device(expiring, options, { examples }).run().accepted)
        assertEquals(13 to 3, asked to server.funnel()["task"])

        val signedOut = DeviceOptions("job", File(folder, "other"), freshToken = { error("signed out") })
        val failure = assertFailsWith<RedpollException> { Device(url, signedOut, { examples }).runOnce() }
        assertContains(failure.message!!, "signed out")
    }

    @Test
    fun `a wrong token is an error`() = runBlocking {
        serve()
        val failure = assertFailsWith<RedpollException> { Device(url, options("guess"), { examples }).run() }
        assertContains(failure.message!!, "token")
    }
}
