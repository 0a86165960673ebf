package redpoll

import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.isActive
import kotlinx.coroutines.withContext
import java.io.File
import java.util.concurrent.locks.ReentrantLock
import kotlin.concurrent.withLock

public enum class Optimizer { SGD, ADAM, ADAMW }

/** Settings mean what they mean in `torch.optim`. The batch size is by default 10, or the model's own. */
public data class TrainOptions(
    val epochs: Int = 1,
    val batchSize: Int? = null,
    val optimizer: Optimizer = Optimizer.SGD,
    val learningRate: Double = if (optimizer == Optimizer.SGD) 0.1 else 0.001,
    val momentum: Double = 0.0,
    val seed: Long = 0,
)

/** It holds native memory, so close it. Any threads may use it, and their calls take turns. */
public class Model private constructor(private val handle: Handle, description: Answer) : AutoCloseable {
    private val turn = ReentrantLock()

    public val name: String = description.text("name")

    /** The names of its classes, if it has any. */
    public val classes: List<String> = List(description.long("classes").toInt()) { description.text("class.$it") }

    /**
     * Trains on this device alone, and gives the mean loss. It is cancelled within a step. If it does not finish, the
     * model stays as it was.
     */
    public suspend fun train(
        examples: Examples,
        options: TrainOptions = TrainOptions(),
        onStep: (Event.Step) -> Unit = {},
    ): Double = withContext(Dispatchers.Default) {
        require(options.epochs > 0 && options.batchSize != 0) { "epochs and batchSize must be above 0" }
        val fields = mapOf(
            "epochs" to options.epochs,
            "batch_size" to options.batchSize,
            "rule" to options.optimizer.ordinal,
            "learning_rate" to options.learningRate,
            "momentum" to options.momentum,
            "seed" to options.seed,
        )
        val listener = object : Listener {
            override fun step(epoch: Long, step: Long, loss: Double): Boolean {
                onStep(Event.Step(epoch, step, loss))
                return isActive
            }
        }
        try {
            val answer = inTurn { call("train", fields, pack(examples.inputs), pack(examples.labels), listener) }
            Double.fromBits(answer.long("loss"))
        } catch (failure: RedpollException) {
            ensureActive()
            throw failure
        }
    }

    /** Its outputs for a batch of inputs, which are normalised as in training. It blocks. */
    public fun predict(vararg inputs: Tensor): List<Tensor> =
        unpack(inTurn { call("predict", first = pack(inputs.asList())) }.bytes)

    /** As a .redpoll file. */
    public fun toBytes(): ByteArray = inTurn { call("save") }.bytes

    /** A call that is under way finishes, and later ones throw [IllegalStateException]. */
    override fun close(): Unit = handle.close()

    private fun inTurn(action: Handle.() -> Answer): Answer {
        check(!turn.isHeldByCurrentThread) { "a model cannot be used within its own training" }
        return turn.withLock { handle.action() }
    }

    public companion object {
        /** From the content of a .redpoll or .pte file. */
        public fun load(content: ByteArray): Model = open(emptyMap(), content)

        public fun load(file: File): Model = load(file.readBytes())

        /** Such as "lenet", with weights that depend on [seed] alone. */
        public fun builtin(name: String, seed: Long = 0): Model = open(mapOf("name" to name, "seed" to seed), NO_BYTES)

        private fun open(fields: Map<String, Any>, content: ByteArray): Model {
            val handle = Handle()
            return runCatching {
                Model(handle, handle.call("open_model", fields, content))
            }.onFailure { handle.close() }.getOrThrow()
        }
    }
}
