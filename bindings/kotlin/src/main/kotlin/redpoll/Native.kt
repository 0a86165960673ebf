package redpoll

import java.io.File

/** What the native library may call during a call. `false` from [step] stops training. */
internal interface Listener {
    fun step(epoch: Long, step: Long, loss: Double): Boolean = true

    fun mayTrain(): Boolean = true

    fun log(severity: Int, message: ByteArray): Boolean = true

    companion object None : Listener
}

/** See native/jni.cpp. */
internal object Native {
    init {
        // A jar has the library inside, and an Android app beside it.
        val platform = "${System.getProperty("os.name")}-${System.getProperty("os.arch")}"
        val packed = Native::class.java.getResourceAsStream("/redpoll/$platform/libredpoll_jni.so")
        if (packed == null) {
            System.loadLibrary("redpoll_jni")
        } else {
            val file = File.createTempFile("redpoll", ".so")
            try {
                packed.use { source -> file.outputStream().use { source.copyTo(it) } }
                System.load(file.path)
            } finally {
                file.delete()
            }
        }
    }

    external fun create(): Long

    external fun free(address: Long)

    external fun call(
        address: Long,
        fields: ByteArray,
        first: ByteArray,
        second: ByteArray,
        listener: Listener,
        out: Array<ByteArray>,
    )
}
