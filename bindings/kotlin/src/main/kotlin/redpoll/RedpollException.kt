package redpoll

public class RedpollException(public val kind: Kind, message: String) : Exception(message) {
    /** In the order of the C interface's statuses, from 1. Only [IO] may pass by itself. */
    public enum class Kind { INVALID, UNSUPPORTED, NOT_FOUND, IO, CANCELLED, OUT_OF_MEMORY, INTERNAL }

    internal constructor(status: Long, message: String) :
        this(Kind.entries.getOrElse(status.toInt() - 1) { Kind.INTERNAL }, message)
}
