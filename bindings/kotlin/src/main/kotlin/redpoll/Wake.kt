package redpoll

import kotlinx.coroutines.delay
import kotlinx.coroutines.withTimeoutOrNull
import java.io.File
import java.io.IOException

/** Milliseconds that never jump. Tests raise [speed], to scale every duration of a wake. */
internal class Clock(private val speed: Int = 1) {
    private val epoch = System.currentTimeMillis()
    private val start = System.nanoTime()

    fun now(): Long = epoch + (System.nanoTime() - start) * speed / 1_000_000

    suspend fun sleep(milliseconds: Long) = delay(real(milliseconds))

    suspend fun <T> within(milliseconds: Long, action: suspend () -> T): T? =
        withTimeoutOrNull(real(milliseconds)) { action() }

    private fun real(milliseconds: Long) = if (milliseconds > 0) (milliseconds - 1) / speed + 1 else 0
}

/** How long this job's tasks take here, from the check-in to the receipt. It outlasts the process. */
private class TaskTime(options: DeviceOptions) {
    private val file = File(options.stateFolder, "task-time.txt")
    private val label = "${options.job} "

    var milliseconds: Long? = runCatching { file.readText().removePrefix(label).toLong() }.getOrNull()
        private set

    // It falls slowly, since a quick evaluation says little of the next training.
    fun add(latest: Long) {
        milliseconds = maxOf(latest, (milliseconds ?: 0) / 4 * 3)
        runCatching { file.writeText("$label$milliseconds") } // without it, the next wake guesses
    }
}

/**
 * The timetable of [Device.runFor]. The next wake may come after a task's deadline, so an update has to be delivered in
 * the wake that made it.
 */
internal class Wake(private val length: Long, private val clock: Clock, options: DeviceOptions) {
    private enum class Phase { ASKING, WORKING, SENDING }

    private val start = clock.now()
    private val taskTime = TaskTime(options)
    private var phase = Phase.ASKING
    private var askedAt: Long? = null
    private var idleSince = 0L
    private var silences = 0
    private var skipped = 0L

    private val elapsed get() = clock.now() - start
    private val workEnd = percent(90)
    private val end = percent(98) // the scheduler's clock started a little sooner

    // The last three tenths are for retries. A task that needs them too gets its chance at the start.
    private val lastCheckIn
        get() = maxOf(percent(10), percent(70) - (taskTime.milliseconds ?: percent(20)).coerceIn(0, length))

    /** Whether a task is still unfinished when there is only time left to give it back. */
    val isOutOfTime: Boolean get() = phase == Phase.WORKING && elapsed >= workEnd

    /** The runner's time, which is ahead by the waits that were cut short. */
    fun now(): Long = clock.now() + skipped

    /** Null if the time for work ends first. */
    suspend fun <T> prepare(examples: suspend () -> T): T? {
        phase = Phase.WORKING
        return clock.within(workEnd - elapsed, examples)
    }

    /** For a token, which is given up as a silent server is. */
    suspend fun inTime(token: suspend () -> String): String =
        clock.within(minOf(PATIENCE_MS, end - elapsed), token) ?: throw IOException("it did not come in time")

    fun finishWork() {
        phase = Phase.SENDING
    }

    fun endTask() {
        if (phase != Phase.ASKING) askedAt?.let { taskTime.add(elapsed - it) }
        phase = Phase.ASKING
        idleSince = elapsed
    }

    /** Sleeps for about as long as the runner asks. False, at once, if nothing could be done after that. */
    suspend fun pause(asked: Long, onWait: (Long) -> Unit): Boolean {
        val (span, limit) = when (phase) {
            // A server may say to ask twice a second, which is too often to keep up for minutes.
            Phase.ASKING -> maxOf(asked, minOf((elapsed - idleSince) / 4, LONGEST_POLL_MS)) to lastCheckIn
            Phase.WORKING -> asked to workEnd
            Phase.SENDING -> minOf(asked, maxOf((end - elapsed) / 2, SHORTEST_RETRY_MS)) to end
        }
        if (elapsed + span >= limit) return false
        if (span > 0) onWait(span)
        runCatching { clock.sleep(span) }
        skipped += maxOf(asked - span, 0)
        return true
    }

    /** A request that gets no reply is soon given up, since the server counts none twice. */
    suspend fun send(transport: Transport, request: Request): Response {
        when {
            request.method == "GET" -> phase = Phase.WORKING
            request.method == "PUT" -> phase = Phase.SENDING
            request.path.endsWith("/check-in") -> {
                phase = Phase.ASKING
                askedAt = elapsed
            }
        }
        // Only the transport can tell a slow download from a silent one.
        val patience = PATIENCE_MS * (silences + 1) + request.body.size / SLOWEST_BYTES_PER_MS
        val limit = if (request.method == "GET") workEnd - elapsed else minOf(patience, end - elapsed)
        val response = clock.within(limit) { transport.send(request) }
        silences = if (response == null) silences + 1 else 0
        return response ?: throw IOException(SILENT)
    }

    /** Tries several times. A task that stayed open would be resumed by the next wake, too near its deadline. */
    suspend fun giveBack(transport: Transport, request: Request, patience: Long): Response {
        for (attempt in 1..GIVE_BACK_ATTEMPTS) {
            try {
                return clock.within(minOf(patience * attempt, end - elapsed)) { transport.send(request) } ?: continue
            } catch (failure: IOException) {
                if (elapsed + SHORTEST_RETRY_MS >= end) throw failure
                clock.sleep(SHORTEST_RETRY_MS)
            }
        }
        throw IOException(SILENT)
    }

    private fun percent(share: Int) = (length * (share / 100.0)).toLong()

    private companion object {
        const val LONGEST_POLL_MS = 30_000L
        const val SHORTEST_RETRY_MS = 1000L
        const val PATIENCE_MS = 10_000L
        const val SLOWEST_BYTES_PER_MS = 20
        const val GIVE_BACK_ATTEMPTS = 6
    }
}
