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
internal class Run(
    private val device: Device,
    private val handle: Handle,
    private val once: Boolean,
    private val wake: Wake?,
    private val onlyFetches: Boolean = false,
) : Listener {
    private lateinit var context: CoroutineContext
    private var thrown: Throwable? = null // by the app's data source, for the latest task
    private var thrownByConditions: Throwable? = null
    private var tasks = 0L
    private var isStopped = false
    private var isOutOfTime = false

    override var stream: StreamReader? = null

    override fun now(): Long = wake?.now() ?: super.now()

    override fun step(epoch: Long, step: Long, loss: Double): Boolean {
        device.emitted.tryEmit(Event.Step(epoch, step, loss))
        return context.isActive
    }

    override fun mayTrain(): Boolean {
        stopIfDue()
        return runCatching(device.options.mayTrain).getOrElse {
            thrownByConditions = it
            stop()
            false
        }
    }

    override fun log(severity: Int, message: ByteArray): Boolean =
        device.emitted.tryEmit(Event.Log(Event.Severity.entries[severity], message.decodeToString()))

    suspend fun toEnd(): Outcome {
        context = currentCoroutineContext()
        if (!onlyFetches) open()
        val last = if (wake == null) loop() else loopThrough(wake)
        context.ensureActive()
        thrownByConditions?.let { throw it }
        // Below the failure limit the runner goes on after the source has thrown, and may end for another cause.
        if (last.long("error") != 0L && SOURCE_THREW in last.text("message")) thrown?.let { throw it }
        if (last.long("error") != 0L) throw RedpollException(last.long("error"), last.text("message"))
        if (last.long("finished") != 0L && !onlyFetches) keep(call("device_model"))
        return with(last) {
            Outcome(
                finished = long("finished") != 0L,
                retryAfterMs = long("retry_after_ms"),
                reason = if (isOutOfTime) "out_of_time" else text("reason"),
                device = text("device"),
                tasks = long("tasks"),
                accepted = long("accepted"),
                declined = long("declined"),
                epsilon = text("epsilon").toDouble(),
                turns = long("turns"),
            )
        }
    }

    private fun keep(model: Reply) {
        if (model.bytes.isNotEmpty()) device.latestModel = model.bytes
    }

    fun open() {
        val fields = mapOf(
            "only_fetches" to onlyFetches,
            "state_folder" to device.options.stateFolder.path,
            "can_evaluate" to (device.heldOut != null),
            "renews_token" to (device.options.freshToken != null),
            "platform" to if (System.getProperty("java.vm.name") == "Dalvik") "android" else "jvm",
        )
        call("open_device", fields + device.options.fields())
    }

    private fun stop() {
        isStopped = true
        call("stop")
    }

    private fun stopIfDue() {
        if (isStopped) return
        isOutOfTime = wake?.isOutOfTime == true
        if (isOutOfTime) device.emitted.tryEmit(Event.Log(Event.Severity.WARNING, "the time is up for this task"))
        if (isOutOfTime || !context.isActive) stop()
    }

    // The runner comes back after each task and before each wait.
    private suspend fun loopThrough(wake: Wake): Reply {
        while (true) {
            val last = loop()
            if (isStopped || last.long("finished") != 0L || last.long("error") != 0L) return last
            val reason = last.text("reason")
            if (wake.pause(last.long("retry_after_ms")) { device.emitted.tryEmit(Event.Waiting(reason, it)) }) continue
            stop()
            loop()
            return last
        }
    }

    // After a cancellation it goes on until the runner has stopped.
    private suspend fun loop(): Reply {
        while (true) {
            stopIfDue()
            val action = call("next", mapOf("once" to once))
            if (action.long("tasks") > tasks) {
                wake?.endTask()
                device.emitted.tryEmit(Event.TaskEnded(++tasks, action.long("accepted")))
            }
            when (action.text("kind")) {
                "end" -> return action
                "request" -> request(action)
                "work" -> if (action.text("task") == "@token") renewToken() else work(action.text("task"))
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
        val response = try {
            send(request, action.long("timeout_ms"))
        } catch (cancellation: CancellationException) {
            if (context.isActive) throw cancellation
            stop()
            Response(0, emptyMap(), NO_BYTES, IOException("it was cancelled"))
        } catch (failure: Exception) {
            // The server has the base too, so no fault of another host ends the run.
            if (request.origin == null) lastingFailure(failure)?.let { throw it }
            Response(0, emptyMap(), NO_BYTES, failure as? IOException ?: throw failure)
        }
        val headers = response.headers.mapKeys { "header.${it.key}" }
        call("deliver", headers + mapOf("status" to response.status, "message" to response.cut), response.body)
    }

    // One with a limit gives a task back, and so is made after a cancellation too.
    private suspend fun send(request: Request, limit: Long): Response = when {
        limit == 0L -> wake?.send(device.transport, request) ?: device.transport.send(request)
        wake != null && context.isActive -> wake.giveBack(device.transport, request, limit)
        else -> withContext(NonCancellable) {
            withTimeoutOrNull(limit) { device.transport.send(request) } ?: throw IOException(SILENT)
        }
    }

    private suspend fun renewToken() {
        val ask = suspend { device.options.freshToken?.invoke().orEmpty() }
        val token = runCatching { if (wake == null) ask() else wake.inTime(ask) }
        stopIfDue()
        val failure = token.exceptionOrNull()
        val fields = mapOf("failure" to failure?.toString(), "is_offline" to (failure is IOException))
        call("work", fields, token.getOrDefault("").encodeToByteArray())
    }

    private suspend fun work(task: String) {
        val source = if (task == "evaluate") device.heldOut else device.data
        val read = suspend { source?.examples()?.packed() }
        val packed = runCatching { if (wake == null) read() else wake.prepare(read) }
        stopIfDue()
        if (!isStopped) thrown = packed.exceptionOrNull()
        val examples = packed.getOrNull() ?: PackedExamples("tensors", NO_BYTES)
        stream = examples.stream
        val failure = thrown?.let { SOURCE_THREW }
        val fields = mapOf("form" to examples.form, "stream_size" to stream?.size, "failure" to failure)
        val model = call("work", fields, examples.inputs, examples.labels)
        thrown = stream?.thrown ?: thrown
        stream = null
        wake?.finishWork()
        keep(model)
    }

    private fun call(
        name: String,
        fields: Map<String, Any?> = emptyMap(),
        first: ByteArray = NO_BYTES,
        second: ByteArray = NO_BYTES,
    ) = handle.call(name, fields, first, second, this)
}
