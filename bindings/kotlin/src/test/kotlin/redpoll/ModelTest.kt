package redpoll

import kotlinx.coroutines.cancel
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertTrue

class ModelTest {
    private val examples = points(200)

    @Test
    fun `it learns, and so does its saved copy`() = runBlocking {
        Model.builtin("xor").use { model ->
            assertTrue(model.accuracy(examples) < 0.9)
            var steps = 0
            assertTrue(model.train(examples, TrainOptions(epochs = 30, learningRate = 0.5)) { steps++ } < 0.3)
            assertEquals(600, steps)
            assertTrue(model.accuracy(examples) > 0.95)
            Model.load(model.toBytes()).use { assertEquals(model.accuracy(examples), it.accuracy(examples)) }
        }
    }

    @Test
    fun `an optimiser's settings take effect, and those of another are an error`() = runBlocking {
        suspend fun loss(options: TrainOptions) = Model.builtin("xor").use { it.train(examples, options) }
        val adam = TrainOptions(optimizer = Optimizer.ADAM, learningRate = 0.1, beta2 = 0.5, epsilon = 1e-9)
        assertEquals(loss(adam), loss(adam.copy(amsgrad = false)))
        assertTrue(loss(adam) != loss(adam.copy(amsgrad = true)))
        assertContains(assertFailsWith<RedpollException> { loss(adam.copy(momentum = 0.9)) }.message!!, "momentum")
    }

    @Test
    fun `bytes are pixels`() {
        val pixels = ByteArray(784) { it.toByte() }
        val floats = FloatArray(784) { (it % 256) / 255f }
        Model.builtin("lenet").use { model ->
            val (fromPixels, fromFloats) = listOf(ByteTensor(pixels, 1, 1, 28, 28), FloatTensor(floats, 1, 1, 28, 28))
                .map { (model.predict(it)[0] as FloatTensor).values }
            assertContentEquals(fromFloats, fromPixels)
        }
    }

    @Test
    fun `training that is cancelled or whose listener throws changes nothing`() = runBlocking {
        Model.builtin("xor").use { model ->
            val before = model.toBytes()
            val endless = TrainOptions(epochs = 1_000_000)
            launch { model.train(examples, endless) { cancel() } }.join()
            assertFailsWith<ArithmeticException> { model.train(examples, endless) { throw ArithmeticException() } }
            assertFailsWith<IllegalStateException> { model.train(examples, endless) { model.toBytes() } }
            assertContentEquals(before, model.toBytes())
        }
    }

    @Test
    fun `a closed model throws, also if it was closed in training`() = runBlocking<Unit> {
        val model = Model.builtin("xor")
        model.train(examples) { model.close() }
        model.close()
        assertFailsWith<IllegalStateException> { model.predict(examples.inputs[0]) }
        assertFailsWith<IllegalStateException> { model.train(examples) }
    }

    @Test
    fun `bad input names its cause`() {
        assertContains(assertFailsWith<RedpollException> { Model.builtin("lenet🐦") }.message!!, "🐦")
        assertFailsWith<RedpollException> { Model.load(ByteArray(100)) }
        assertFailsWith<IllegalArgumentException> { FloatTensor(FloatArray(3), 2, 2) }
        Model.builtin("xor").use { assertFailsWith<RedpollException> { it.predict(FloatTensor(FloatArray(3), 1, 3)) } }
    }
}
