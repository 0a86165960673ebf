package redpoll

import kotlinx.coroutines.runBlocking
import java.io.File
import java.nio.ByteBuffer
import java.time.LocalDate

private fun typed(cell: String): Any? = when {
    cell.isEmpty() -> null
    cell.matches(Regex("""\d{4}-\d\d-\d\d""")) -> LocalDate.parse(cell)
    else -> cell.toLongOrNull() ?: cell.toDoubleOrNull() ?: cell
}

private fun rowsIn(path: String): List<Row> {
    val lines = File(path).readLines().map { it.split("\t") }
    return lines.drop(1).map { cells -> lines[0].zip(cells.map(::typed)).toMap() }
}

private fun picturesIn(path: String, width: Int, height: Int): List<Picture> {
    val rgba = ByteBuffer.wrap(File(path).readBytes())
    return List(rgba.limit() / (4 * width * height)) {
        Picture(IntArray(width * height) { rgba.getInt().rotateRight(8) }, width, height)
    }
}

/** For tests/python/data/test_predict.py, as tests/device/capi/predict.c is; and a device: URL device FILE.tsv STATE_FOLDER */
fun main(arguments: Array<String>) = runBlocking {
    val (source, action, path) = arguments
    if (action == "device") {
        Device(source, DeviceOptions("job", File(arguments[3]), id = "kotlin"), { Examples(rowsIn(path)) }).run()
        return@runBlocking
    }
    Model.load(File(source)).use { model ->
        if (action == "train") model.train(Examples(rowsIn(path)))
        val answer = when (action) {
            "pictures" -> model.predict(picturesIn(path, arguments[3].toInt(), arguments[4].toInt()))
            else -> model.predict(rowsIn(path))
        }
        answer.values.forEachIndexed { index, value ->
            println((listOf(value) + answer.probabilities?.get(index)?.asList().orEmpty()).joinToString("\t"))
        }
        answer.warnings.forEach(System.err::println)
    }
}
