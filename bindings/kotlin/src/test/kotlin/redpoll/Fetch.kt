package redpoll

import kotlinx.coroutines.runBlocking
import java.io.File

private fun report(label: String, model: Model) = model.use {
    val outputs = it.predict(FloatTensor(floatArrayOf(0.5f, -1f), 1, 2))[0] as FloatTensor
    println("$label: ${outputs.values.joinToString(" ")}")
}

/** For tests/python/device/test_published_sdks.py: URL STATE_FOLDER and then fetch, kept or a file of points. */
fun main(arguments: Array<String>) = runBlocking {
    val (url, state, what) = arguments
    val options = DeviceOptions("job", File(state), id = "me", keepsModel = true, longestWaitMs = 20)
    if (what.endsWith(".csv")) {
        val examples = examplesOf(File(what).readLines().map { line -> line.split(",").map(String::toFloat) })
        val device = Device(url, options, { examples })
        device.run()
        return@runBlocking report("final", device.model()!!)
    }
    val device = Device(url, options)
    val published = (if (what == "fetch") device.fetch() else device.kept()) ?: return@runBlocking
    val how = if (published.isNew) "new" else "unchanged"
    report("version ${published.version} (${if (published.error != null) "failed" else how})", published.model)
}
