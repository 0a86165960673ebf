package redpoll

import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.channels.BufferOverflow
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.MutableSharedFlow
import kotlinx.coroutines.flow.asSharedFlow
import kotlinx.coroutines.sync.Mutex
import kotlinx.coroutines.withContext
import java.io.File

/** Asked once for each task. With null, the task is declined for want of data. */
public fun interface DataSource {
    public suspend fun examples(): Examples?
}

private val NO_DATA = DataSource { null }

public class DeviceOptions(
    public val job: String,
    /** For its identity and unsent work. Each server needs its own, and one device at a time may use it. */
    public val stateFolder: File,
    /** The job's enrolment token, or a JWT. */
    public val token: String? = null,
    /** By default the stored one, or else a random one. */
    public val id: String? = null,
    /** What it says of itself, such as `app_version`, beside its `platform`. */
    public val info: Map<String, String> = emptyMap(),
    /** For [Device.model]. It costs a copy of the model after each task. */
    public val keepsModel: Boolean = false,
    /** In bytes. A task that needs more is declined. */
    public val memoryCeiling: Long? = null,
    /** This and the next two hold whatever a job says; see docs/privacy.md. */
    public val unmaskerKey: String? = null,
    public val minThreshold: Int? = null,
    public val maxClipNorm: Double? = null,
    /** Take an http URL beyond loopback, where others can read the token and the updates. */
    public val allowPlainHttp: Boolean = false,
    /** How long to wait for a job that is not there yet; by default a minute, and 0 for ever. */
    public val jobTimeoutMs: Long? = null,
    /** How long to go on trying a server that is away; by default 0, which is for ever. */
    public val serverTimeoutMs: Long? = null,
    /** Cuts the server's waits and the back-off short, for trials. */
    public val longestWaitMs: Long? = null,
    /** The run fails once so many tasks in a row have; by default 1, and 0 for never. */
    public val failureLimit: Int? = null,
    /** The most bytes of frozen weights that it keeps for later jobs; by default 4 GB. */
    public val baseBudget: Long? = null,
    /** A .base or .redpoll file, or a folder of them. If one has a job's frozen weights, they are not downloaded. */
    public val bundledBase: File? = null,
    /** The most that a step may use; by default the fast cores. Results do not depend on it. */
    public val threads: Int? = null,
    /** Public keys in hexadecimal, with commas between. It then takes only what one has signed; see docs/signing.md. */
    public val ownerKeys: String? = null,
    /** In place of [token], for one that expires: it gives a fresh one. It may throw an `IOException` while offline. */
    public val freshToken: (suspend () -> String)? = null,
    /** The least noise multiplier, for one turn, that the unmasker must add. It needs [unmaskerKey]. */
    public val minNoise: Double? = null,
    /** The most that it spends over all jobs with this [stateFolder]. It needs [delta]. */
    public val maxEpsilon: Double? = null,
    /** Also that of [Outcome.epsilon]; by default 1e-6. */
    public val delta: Double? = null,
    /** The most updates that it sends in one job. */
    public val maxTurns: Int? = null,
    /**
     * The conditions, such as charging and idle. It is asked before each request and each step, on the thread of the
     * run. While it is false the device waits, and a task in training is given back. If it throws, so does the run.
     */
    public val mayTrain: () -> Boolean = { true },
) {
    internal fun fields() = optionFields(
        "job" to job,
        "token" to token,
        "id" to id,
        "info" to info,
        "keepsModel" to keepsModel,
        "memoryCeiling" to memoryCeiling,
        "unmaskerKey" to unmaskerKey,
        "minThreshold" to minThreshold,
        "maxClipNorm" to maxClipNorm,
        "minNoise" to minNoise,
        "maxEpsilon" to maxEpsilon,
        "delta" to delta,
        "maxTurns" to maxTurns,
        "jobTimeoutMs" to jobTimeoutMs,
        "serverTimeoutMs" to serverTimeoutMs,
        "longestWaitMs" to longestWaitMs,
        "failureLimit" to failureLimit,
        "baseBudget" to baseBudget,
        "bundledBase" to bundledBase?.path,
        "threads" to threads,
        "ownerKeys" to ownerKeys,
    )
}

/** Unless it is [finished], [Device.runOnce] is worth calling again after [retryAfterMs]. */
public data class Outcome(
    val finished: Boolean,
    val retryAfterMs: Long,
    val reason: String,
    val device: String,
    val tasks: Long,
    val accepted: Long,
    val declined: Long,
    /** What it has spent on private jobs in all its runs. Infinite if that count is lost. */
    val epsilon: Double = 0.0,
    /** The updates that it has counted in those runs. */
    val turns: Long = 0,
)

/** A device in a federated job. With [heldOut], it takes evaluation tasks too. To [fetch], it needs no [data]. */
public class Device(
    internal val transport: Transport,
    internal val options: DeviceOptions,
    internal val data: DataSource = NO_DATA,
    internal val heldOut: DataSource? = null,
) {
    public constructor(
        server: String,
        options: DeviceOptions,
        data: DataSource = NO_DATA,
        heldOut: DataSource? = null,
    ) : this(HttpTransport(server, options.allowPlainHttp), options, data, heldOut)

    private val running = Mutex()
    internal val emitted = MutableSharedFlow<Event>(0, EVENTS_KEPT, BufferOverflow.DROP_OLDEST)

    @Volatile
    internal var latestModel: ByteArray? = null

    /** Of every run. Training never waits for a collector, so a slow one misses the oldest. */
    public val events: Flow<Event> = emitted.asSharedFlow()

    /** Until the job has no more for it. When it is cancelled, it stops within a step and gives its task back. */
    public suspend fun run(): Outcome = drive(once = false)

    /** For a scheduler: until one task has ended, or there is cause to wait. */
    public suspend fun runOnce(): Outcome = drive(once = true)

    /**
     * For a scheduler that allows so much time. It does as many tasks as it can finish and send, sleeps through waits,
     * and returns before the time is up. A task that takes too long is given back, with the reason `out_of_time`.
     */
    public suspend fun runFor(milliseconds: Long): Outcome = runFor(milliseconds, Clock())

    internal suspend fun runFor(milliseconds: Long, clock: Clock): Outcome {
        require(milliseconds > 0) { "a device cannot run for $milliseconds ms" }
        return drive(once = true) { Wake(milliseconds, clock, options) }
    }

    /**
     * The job's model as of the latest task, or its final version once a run has seen it finish, with this device's
     * private layers. It needs `keepsModel`.
     */
    public fun model(): Model? = latestModel?.let { Model.load(it) }

    /**
     * The job's published model, with this device's private layers; null if there is none. It does not train, and
     * may be called during a run. If it fails, it gives the kept model with the cause, and throws only without one.
     */
    public suspend fun fetch(): Published? = publishedModel(asksServer = true)

    /** The published model that was fetched last. It makes no request. */
    public suspend fun kept(): Published? = publishedModel(asksServer = false)

    private suspend fun drive(once: Boolean, wake: () -> Wake? = { null }): Outcome {
        check(running.tryLock()) { "the device is already running" }
        try {
            // A Result keeps the app's own exception, where a throw would be copied in debug mode.
            return withContext(Dispatchers.IO) {
                runCatching { Handle().use { Run(this@Device, it, once, wake()).toEnd() } }
            }.getOrThrow()
        } finally {
            running.unlock()
        }
    }

    private companion object {
        const val EVENTS_KEPT = 4096
    }
}
