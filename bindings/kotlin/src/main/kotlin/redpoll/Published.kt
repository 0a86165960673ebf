package redpoll

import kotlinx.coroutines.CancellationException
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.withContext

/** A model that a job has published, joined with the device's private layers. Close the [model] after use. */
public class Published internal constructor(
    public val model: Model,
    public val version: Long,
    public val jobId: String,
    /** It is another than the one that the device had. */
    public val isNew: Boolean,
    /** Why the fetch failed, so that this is the kept model. */
    public val error: Throwable?,
)

// The device's handle becomes the model's, so a base stays mapped and is never copied.
internal suspend fun Device.publishedModel(asksServer: Boolean): Published? {
    val handle = Handle()
    val published = runCatching {
        withContext(Dispatchers.IO) { runCatching { publishedModel(handle, asksServer) } }.getOrThrow()
    }
    if (published.getOrNull() == null) handle.close()
    return published.getOrThrow()
}

private suspend fun Device.publishedModel(handle: Handle, asksServer: Boolean): Published? {
    val run = Run(this, handle, once = false, wake = null, onlyFetches = true)
    run.open()
    val outcome = runCatching { if (asksServer) run.toEnd() else null }
    val error = outcome.exceptionOrNull()
    if (error is CancellationException) throw error
    val facts = handle.call("become_model", listener = run)
    if (facts.text("job_id").isEmpty()) return error?.let { throw it }
    val isNew = outcome.getOrNull()?.reason == "new"
    return Published(Model(handle, facts), facts.long("version"), facts.text("job_id"), isNew, error)
}
