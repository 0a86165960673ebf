package redpoll

public sealed interface Event {
    /** [epoch] and [step] count from 0. */
    public data class Step(val epoch: Long, val step: Long, val loss: Double) : Event

    /** The counts are those of this run. */
    public data class TaskEnded(val tasks: Long, val accepted: Long) : Event

    public data class Waiting(val reason: String, val milliseconds: Long) : Event

    /** One line, with no secret in it. */
    public data class Log(val severity: Severity, val message: String) : Event

    public enum class Severity { DEBUG, INFO, WARNING, ERROR }
}
