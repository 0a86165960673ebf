package redpoll

import kotlinx.coroutines.runBlocking
import java.io.File

/** A device for tests/python/limits/limits_of_sdks.py, whose inputs are one mebibyte many times: URL JOB STATE_FOLDER TIMES */
fun main(arguments: Array<String>) = runBlocking {
    val (url, job, state, times) = arguments
    val mebibyte = ByteTensor(ByteArray(1 shl 20), 1024, 1024)
    val examples = Examples(List(times.toInt()) { mebibyte }, listOf(LongTensor(LongArray(1024), 1024)))
    println(Device(url, DeviceOptions(job, File(state)), { examples }).run())
}
