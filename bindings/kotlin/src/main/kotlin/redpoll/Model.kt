package redpoll

import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.isActive
import kotlinx.coroutines.withContext
import java.io.File
import java.util.concurrent.locks.ReentrantLock
import kotlin.concurrent.withLock

public enum class Optimizer { SGD, ADAM, ADAMW }

/** With [FLOAT32], frozen weights in int8 or int4 are multiplied in floats. */
public enum class Precision { MIXED, FLOAT32 }

/**
 * The keys of a job's `[local]`, with the same meanings and, where null, defaults. The batch size is by default 10, or
 * the model's own. A setting of another optimiser than the chosen one is an error.
 */
public data class TrainOptions(
    val epochs: Int = 1,
    val batchSize: Int? = null,
    val optimizer: Optimizer = Optimizer.SGD,
    val learningRate: Double = if (optimizer == Optimizer.SGD) 0.1 else 0.001,
    val momentum: Double = 0.0,
    val seed: Long = 0,
    val shuffle: Boolean? = null,
    val dropLast: Boolean? = null,
    val weightDecay: Double? = null,
    val dampening: Double? = null,
    val nesterov: Boolean? = null,
    val beta1: Double? = null,
    val beta2: Double? = null,
    val epsilon: Double? = null,
    val amsgrad: Boolean? = null,
    val maxGradientNorm: Double? = null,
    val proximalMu: Double? = null,
    val precision: Precision? = null,
    /** A fixed number of steps, in place of [epochs]. */
    val steps: Int? = null,
) {
    internal fun fields() = optionFields(
        "epochs" to epochs,
        "steps" to steps,
        "batchSize" to batchSize,
        "optimizer" to optimizer.name.lowercase(),
        "learningRate" to learningRate,
        "momentum" to momentum,
        "seed" to seed,
        "shuffle" to shuffle,
        "dropLast" to dropLast,
        "weightDecay" to weightDecay,
        "dampening" to dampening,
        "nesterov" to nesterov,
        "beta1" to beta1,
        "beta2" to beta2,
        "epsilon" to epsilon,
        "amsgrad" to amsgrad,
        "maxGradientNorm" to maxGradientNorm,
        "proximalMu" to proximalMu,
        "precision" to precision?.name?.lowercase(),
    )
}

/** It holds native memory, so close it. Any threads may use it, and their calls run one at a time. */
public class Model internal constructor(private val handle: Handle, facts: Reply) : AutoCloseable {
    private val lock = ReentrantLock()

    public val name: String = facts.text("name")

    /** The names of its classes, if it has any. */
    public val classes: List<String> = List(facts.long("classes").toInt()) { facts.text("class.$it") }

    /** How it turns raw examples into inputs, and outputs into an answer, as JSON; see docs/predict.md. */
    public val description: String = facts.text("description")

    /**
     * Trains on this device alone, and gives the mean loss. It is cancelled within a step. If it does not finish, the
     * model stays as it was.
     */
    public suspend fun train(
        examples: Examples,
        options: TrainOptions = TrainOptions(),
        onStep: (Event.Step) -> Unit = {},
    ): Double = withContext(Dispatchers.Default) {
        val packed = examples.packed()
        val fields = options.fields() + mapOf("form" to packed.form, "stream_size" to packed.stream?.size)
        val listener = object : Listener {
            override val stream = packed.stream

            override fun step(epoch: Long, step: Long, loss: Double): Boolean {
                onStep(Event.Step(epoch, step, loss))
                return isActive
            }
        }
        try {
            val reply = locked { call("train", fields, packed.inputs, packed.labels, listener) }
            reply.text("loss").toDouble()
        } catch (failure: RedpollException) {
            ensureActive()
            throw packed.stream?.thrown ?: failure
        }
    }

    /**
     * The answer for raw rows of a table. Each form of it blocks. A language model gives the [topK] likeliest next
     * tokens, by default 5.
     */
    @JvmOverloads
    public fun predict(rows: List<Row>, topK: Int? = null): Answer = Answer(ask(packRows(rows), topK))

    public fun predict(row: Row): Answer = predict(listOf(row))

    @JvmName("predictTexts")
    @JvmOverloads
    public fun predict(texts: List<String>, topK: Int? = null): Answer = Answer(ask(packTexts(texts), topK))

    @JvmOverloads
    public fun predict(text: String, topK: Int? = null): Answer = predict(listOf(text), topK)

    /** For texts that are already tokenised. */
    @JvmName("predictIds")
    @JvmOverloads
    public fun predict(ids: List<IntArray>, topK: Int? = null): Answer = Answer(ask(packTexts(ids), topK))

    @JvmName("predictPictures")
    public fun predict(pictures: List<Picture>): Answer = Answer(ask(packPictures(pictures)))

    public fun predict(picture: Picture): Answer = predict(listOf(picture))

    /** The answer for a tensor for each input, as a data set holds them. They run as one batch. */
    public fun predict(vararg inputs: Tensor): TensorAnswer =
        TensorAnswer(ask(PackedExamples("tensors", pack(inputs.asList()))))

    /** The ids of each text, as the model's tokenizer gives them, with its special tokens. */
    public fun tokenize(texts: List<String>): List<IntArray> {
        val packed = packTexts(texts)
        val reply = locked { call("tokenize", mapOf("form" to packed.form), packed.inputs) }
        return unpack(reply.bytes).map(PackedTensor::integers)
    }

    /** As a .redpoll file. */
    public fun toBytes(): ByteArray = locked { call("save") }.bytes

    /** A call that is under way finishes, and later ones throw [IllegalStateException]. */
    override fun close(): Unit = handle.close()

    private fun ask(examples: PackedExamples, topK: Int? = null) =
        locked { call("predict", optionFields("topK" to topK) + ("form" to examples.form), examples.inputs) }

    private fun locked(action: Handle.() -> Reply): Reply {
        check(!lock.isHeldByCurrentThread) { "a model cannot be used within its own training" }
        return lock.withLock { handle.action() }
    }

    public companion object {
        /** From the content of a .redpoll or .pte file. */
        public fun load(content: ByteArray): Model = open(emptyMap(), content)

        public fun load(file: File): Model = load(file.readBytes())

        /** Such as "lenet", with weights that depend on [seed] alone. */
        public fun builtin(name: String, seed: Long = 0): Model =
            open(optionFields("seed" to seed) + ("name" to name), NO_BYTES)

        private fun open(fields: Map<String, Any?>, content: ByteArray): Model {
            val handle = Handle()
            return runCatching {
                Model(handle, handle.call("open_model", fields, content))
            }.onFailure { handle.close() }.getOrThrow()
        }
    }
}
