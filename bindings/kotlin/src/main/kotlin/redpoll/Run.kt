package redpoll

import kotlinx.coroutines.CancellationException
import kotlinx.coroutines.NonCancellable
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.delay
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.isActive
import kotlinx.coroutines.withContext
import kotlinx.coroutines.withTimeoutOrNull
import java.io.IOException
import kotlin.coroutines.CoroutineContext

private const val SOURCE_THREW = "the data source threw"

/** One run of a device: it does what the native runner asks for, one action at a time. */
internal class Run(private val device: Device, private val handle: Handle, private val once: Boolean) : Listener {
    private lateinit var context: CoroutineContext
    private var thrown: Throwable? = null // by the app's data source, for the latest task
    private var thrownByConditions: Throwable? = null

    override fun step(epoch: Long, step: Long, loss: Double): Boolean {
        device.emitted.tryEmit(Event.Step(epoch, step, loss))
        return context.isActive
    }

    override fun mayTrain(): Boolean = runCatching(device.options.mayTrain).getOrElse {
        thrownByConditions = it
        call("stop")
        false
    }

    override fun log(severity: Int, message: ByteArray): Boolean =
        device.emitted.tryEmit(Event.Log(Event.Severity.entries[severity], message.decodeToString()))

    suspend fun toEnd(): Outcome {
        context = currentCoroutineContext()
        open()
        val last = loop()
        context.ensureActive()
        thrownByConditions?.let { throw it }
        // Below the failure limit the runner goes on after the source has thrown, and may end for another cause.
        if (last.long("error") != 0L && SOURCE_THREW in last.text("message")) thrown?.let { throw it }
        if (last.long("error") != 0L) throw RedpollException(last.long("error"), last.text("message"))
        return with(last) {
            Outcome(
                finished = long("finished") != 0L,
                retryAfterMs = long("retry_after_ms"),
                reason = text("reason"),
                device = text("device"),
                tasks = long("tasks"),
                accepted = long("accepted"),
                declined = long("declined"),
            )
        }
    }

    private fun open() {
        val fields = mapOf(
            "state_folder" to device.options.stateFolder.path,
            "can_evaluate" to (device.heldOut != null),
            "platform" to if (System.getProperty("java.vm.name") == "Dalvik") "android" else "jvm",
        )
        call("open_device", fields + device.options.fields())
    }

    // After a cancellation it goes on until the runner has stopped.
    private suspend fun loop(): Reply {
        var tasks = 0L
        while (true) {
            if (!context.isActive) call("stop")
            val action = call("next", mapOf("once" to once))
            if (action.long("tasks") > tasks) device.emitted.tryEmit(Event.TaskEnded(++tasks, action.long("accepted")))
            when (action.text("kind")) {
                "end" -> return action
                "request" -> request(action)
                "work" -> work(action.text("task"))
                else -> {
                    device.emitted.tryEmit(Event.Waiting(action.text("reason"), action.long("wait_ms")))
                    runCatching { delay(action.long("wait_ms")) }
                }
            }
        }
    }

    private suspend fun request(action: Reply) {
        val request = with(action) {
            val origin = text("origin").ifEmpty { null }
            Request(text("method"), text("path"), under("header."), bytes, long("max_reply_bytes"), origin)
        }
        val limit = action.long("timeout_ms")
        val response = try {
            // One with a limit gives a task back, and so is made after a cancellation too.
            if (limit == 0L) device.transport.send(request) else sendWithin(limit, request)
        } catch (failure: IOException) {
            Response(0, emptyMap(), NO_BYTES, failure)
        } catch (cancellation: CancellationException) {
            if (context.isActive) throw cancellation
            call("stop")
            Response(0, emptyMap(), NO_BYTES, IOException("it was cancelled"))
        }
        val headers = response.headers.mapKeys { "header.${it.key}" }
        call("deliver", headers + mapOf("status" to response.status, "message" to response.cut), response.body)
    }

    private suspend fun sendWithin(milliseconds: Long, request: Request): Response = withContext(NonCancellable) {
        withTimeoutOrNull(milliseconds) { device.transport.send(request) } ?: throw IOException("the server is silent")
    }

    private suspend fun work(task: String) {
        val source = if (task == "evaluate") device.heldOut else device.data
        val packed = runCatching { source?.examples()?.packed() }
        if (context.isActive) thrown = packed.exceptionOrNull() else call("stop")
        val examples = packed.getOrNull() ?: PackedExamples("tensors", NO_BYTES)
        val fields = mapOf("form" to examples.form, "failure" to thrown?.let { SOURCE_THREW })
        val model = call("work", fields, examples.inputs, examples.labels).bytes
        if (model.isNotEmpty()) device.latestModel = model
    }

    private fun call(
        name: String,
        fields: Map<String, Any?> = emptyMap(),
        first: ByteArray = NO_BYTES,
        second: ByteArray = NO_BYTES,
    ) = handle.call(name, fields, first, second, this)
}
