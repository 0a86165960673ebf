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

/** One run of a device: it does what the native runner asks for, one action at a time. */
internal class Run(private val device: Device, private val handle: Handle, private val once: Boolean) : Listener {
    private lateinit var context: CoroutineContext
    private var thrown: Throwable? = null // by the app's data source

    override fun step(epoch: Long, step: Long, loss: Double): Boolean {
        device.emitted.tryEmit(Event.Step(epoch, step, loss))
        return context.isActive
    }

    override fun log(severity: Int, message: ByteArray): Boolean =
        device.emitted.tryEmit(Event.Log(Event.Severity.entries[severity], message.decodeToString()))

    suspend fun toEnd(): Outcome {
        context = currentCoroutineContext()
        open()
        val last = loop()
        context.ensureActive()
        thrown?.let { throw it }
        if (last.long("ending") == FAILED) throw RedpollException(last.long("error"), last.text("message"))
        return with(last) {
            val finished = long("ending") == FINISHED
            Outcome(
                finished,
                long("wait_ms"),
                text("reason"),
                text("device"),
                long("tasks"),
                long("accepted"),
                long("declined"),
            )
        }
    }

    private fun open() = with(device.options) {
        val platform = if (System.getProperty("java.vm.name") == "Dalvik") "android" else "jvm"
        val fields = mapOf(
            "job" to job,
            "token" to token,
            "device" to id,
            "state_folder" to stateFolder.path,
            "can_evaluate" to (device.heldOut != null),
            "keeps_model" to keepsModel,
            "memory_ceiling" to memoryCeiling,
            "unmasker_key" to unmaskerKey,
            "min_threshold" to minThreshold,
            "max_clip_norm" to maxClipNorm,
            "info.platform" to platform,
        )
        call("open_device", fields + info.mapKeys { "info.${it.key}" })
    }

    // After a cancellation it goes on until the runner has wound up.
    private suspend fun loop(): Reply {
        var tasks = 0L
        while (true) {
            if (!context.isActive) call("stop")
            val action = call("next")
            if (action.long("tasks") > tasks) device.emitted.tryEmit(Event.TaskEnded(++tasks, action.long("accepted")))
            val kind = action.long("kind")
            if (kind == END || (once && context.isActive && (tasks > 0 || kind == WAIT))) return action
            when (kind) {
                REQUEST -> request(action)
                WORK -> work(action.text("task"))
                else -> {
                    device.emitted.tryEmit(Event.Waiting(action.text("reason"), action.long("wait_ms")))
                    runCatching { delay(action.long("wait_ms")) }
                }
            }
        }
    }

    private suspend fun request(action: Reply) {
        val request =
            with(action) { Request(text("method"), text("path"), under("header."), bytes, long("max_reply_bytes")) }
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
        val failure = response.cut?.let { mapOf("failure" to IO_STATUS, "message" to it.toString()) }.orEmpty()
        call(
            "deliver",
            response.headers.mapKeys {
                "header.${it.key}"
            } + ("status" to response.status) + failure,
            response.body,
        )
    }

    private suspend fun sendWithin(milliseconds: Long, request: Request): Response = withContext(NonCancellable) {
        withTimeoutOrNull(milliseconds) { device.transport.send(request) } ?: throw IOException("the server is silent")
    }

    private suspend fun work(task: String) {
        val source = if (task == "evaluate") device.heldOut else device.data
        val packed = runCatching { source?.examples()?.packed() }
        if (context.isActive) thrown = packed.exceptionOrNull() else call("stop")
        with(packed.getOrNull() ?: PackedExamples("tensors", NO_BYTES)) {
            call("work", mapOf("form" to form, "failure" to thrown?.let { "the data source threw" }), inputs, labels)
        }
        try {
            if (device.options.keepsModel) device.latestModel = call("latest_model").bytes
        } catch (failure: RedpollException) {
            if (failure.kind != RedpollException.Kind.NOT_FOUND) throw failure
        }
    }

    private fun call(
        name: String,
        fields: Map<String, Any?> = emptyMap(),
        first: ByteArray = NO_BYTES,
        second: ByteArray = NO_BYTES,
    ) = handle.call(name, fields, first, second, this)

    // As in the C interface.
    private companion object {
        const val REQUEST = 0L
        const val WORK = 1L
        const val WAIT = 2L
        const val END = 3L
        const val FINISHED = 1L
        const val FAILED = 3L
        const val IO_STATUS = 4
    }
}
