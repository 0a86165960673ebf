package redpoll

internal val NO_BYTES = ByteArray(0)

/** Fields and bytes, as bindings/bridge/calls.h gives them. */
internal class Reply(private val fields: Map<String, String>, val bytes: ByteArray) {
    fun text(name: String): String = fields[name].orEmpty()

    fun long(name: String): Long = fields[name]?.toLong() ?: 0

    fun under(prefix: String): Map<String, String> =
        fields.filterKeys { it.startsWith(prefix) }.mapKeys { it.key.removePrefix(prefix) }
}

/** A native device or model. It is freed once it is closed and no call is using it. */
internal class Handle : AutoCloseable {
    private val address = Native.create().also { if (it == 0L) throw OutOfMemoryError() }
    private var users = 1
    private var isClosed = false

    fun call(
        name: String,
        fields: Map<String, Any?> = emptyMap(),
        first: ByteArray = NO_BYTES,
        second: ByteArray = NO_BYTES,
        listener: Listener = Listener.None,
    ): Reply {
        val packed = pack(fields + ("call" to name))
        val out = arrayOf(NO_BYTES, NO_BYTES)
        enter()
        try {
            Native.call(address, packed, first, second, listener, out)
        } finally {
            leave()
        }
        val reply = Reply(out[0].decodeToString().split('\u0000').windowed(2, 2).associate { it[0] to it[1] }, out[1])
        if (reply.long("failure") != 0L) throw RedpollException(reply.long("failure"), reply.text("message"))
        return reply
    }

    @Synchronized
    override fun close() {
        if (!isClosed) leave()
        isClosed = true
    }

    @Synchronized
    private fun enter() {
        check(!isClosed) { "it is closed" }
        users++
    }

    @Synchronized
    private fun leave() {
        if (--users == 0) Native.free(address)
    }

    private fun pack(fields: Map<String, Any?>): ByteArray = buildString {
        for ((name, value) in fields) {
            val written = when (value) {
                null -> continue
                is Double -> value.toRawBits()
                is Boolean -> if (value) 1 else 0
                else -> value
            }
            require('\u0000' !in "$name$written") { "$name holds a zero character" }
            append("$name\u0000$written\u0000")
        }
    }.encodeToByteArray()
}
