package redpoll

import kotlinx.coroutines.runBlocking
import java.io.File
import kotlin.random.Random

fun examplesOf(rows: List<List<Float>>) = Examples(
    FloatTensor(rows.flatMap { it.take(2) }.toFloatArray(), rows.size, 2),
    LongTensor(rows.map { it[2].toLong() }.toLongArray(), rows.size),
)

fun points(count: Int): Examples {
    val random = Random(0)
    val pairs = List(count) { List(2) { 4 * random.nextFloat() - 2 } }
    return examplesOf(pairs.map { (a, b) -> listOf(a, b, if (a > b) 1f else 0f) })
}

fun Model.accuracy(examples: Examples): Double {
    val classes = predict(examples.inputs[0]).values
    val labels = (examples.labels[0] as LongTensor).values
    return labels.indices.count { classes[it] == labels[it] }.toDouble() / labels.size
}

/** A device for tests/python/device/test_sdks.py: URL JOB POINTS.csv STATE_FOLDER ID */
fun main(arguments: Array<String>) = runBlocking {
    val (url, job, table, state, id) = arguments
    val examples = examplesOf(File(table).readLines().map { line -> line.split(",").map(String::toFloat) })
    println(Device(url, DeviceOptions(job, File(state), id = id), { examples }).run())
}
