package redpoll

import java.io.ByteArrayOutputStream
import java.math.BigDecimal
import java.math.BigInteger
import java.nio.ByteBuffer
import java.time.Instant
import java.time.LocalDate
import java.time.LocalDateTime
import java.time.LocalTime
import java.time.OffsetDateTime
import java.time.ZonedDateTime
import java.util.Date

/**
 * A row of a table, by the names of its columns. The model reads numbers, booleans, texts, enums, and the dates and
 * times of `java.time`, and fills in null and NaN.
 */
public typealias Row = Map<String, Any?>

/** Upright and of any size. Its pixels are ARGB, row by row, as Android's `Bitmap.getPixels` gives them. */
public class Picture(public val pixels: IntArray, public val width: Int, public val height: Int) {
    init {
        require(width > 0 && width.toLong() * height == pixels.size.toLong()) {
            "a picture of $width by $height cannot have ${pixels.size} pixels"
        }
    }
}

/** Examples with their labels. */
public class Examples private constructor(
    public val inputs: List<Tensor>,
    public val labels: List<Tensor>,
    private val rows: List<Row>?,
) {
    /** A tensor for each input and each label of the model, with the example as the first axis. */
    public constructor(inputs: List<Tensor>, labels: List<Tensor>) : this(inputs, labels, null)

    public constructor(input: Tensor, label: Tensor) : this(listOf(input), listOf(label))

    /** Rows with the model's columns and its label columns, which it turns into tensors. */
    public constructor(rows: List<Row>) : this(emptyList(), emptyList(), rows)

    internal fun packed() = rows?.let(::packRows) ?: PackedExamples("tensors", pack(inputs), pack(labels))
}

// The rest is the form of bindings/bridge/examples.h.
internal class PackedExamples(val form: String, val inputs: ByteArray, val labels: ByteArray = NO_BYTES)

// In the order of `redpoll_cell_kind`.
private enum class CellKind { GAP, NUMBER, INTEGER, TEXT, BOOL, TIME, ABSENT, UNUSABLE }

private class Cell(val kind: CellKind, val word: Long = 0, val text: String? = null)

private fun textCell(text: String) = when ('\u0000') {
    in text -> Cell(CellKind.UNUSABLE, text = "text with a zero character")
    else -> Cell(CellKind.TEXT, text = text)
}

private fun cellOf(value: Any?): Cell = when (value) {
    null -> Cell(CellKind.GAP)
    is Boolean -> Cell(CellKind.BOOL, if (value) 1 else 0)
    is Long, is Int, is Short, is Byte -> Cell(CellKind.INTEGER, (value as Number).toLong())
    is Double, is Float -> Cell(CellKind.NUMBER, (value as Number).toDouble().toRawBits())
    is CharSequence, is Char, is BigInteger, is BigDecimal, is ULong, is UInt -> textCell(value.toString())
    is Enum<*> -> textCell(value.name)
    is LocalDate, is LocalDateTime, is LocalTime -> textCell(value.toString())
    is Instant -> Cell(CellKind.TIME, (value.epochSecond + value.nano / 1e9).toRawBits())
    is OffsetDateTime -> cellOf(value.toInstant())
    is ZonedDateTime -> cellOf(value.toInstant())
    is Date -> cellOf(Instant.ofEpochMilli(value.time))
    else -> Cell(CellKind.UNUSABLE, text = value.javaClass.simpleName)
}

internal fun packRows(rows: List<Row>): PackedExamples {
    val names = rows.flatMapTo(LinkedHashSet()) { it.keys }
    require(names.none { '\u0000' in it }) { "a column's name holds a zero character" }
    val kinds = ByteArray(Math.multiplyExact(rows.size, names.size))
    val words = LongArray(kinds.size)
    val texts = ByteArrayOutputStream()
    fun write(text: String) = texts.write("$text\u0000".encodeToByteArray())
    names.forEach(::write)
    var index = 0
    for (row in rows) {
        for (name in names) {
            val cell = if (name in row) cellOf(row[name]) else Cell(CellKind.ABSENT)
            cell.text?.let(::write)
            words[index] = cell.word
            kinds[index++] = cell.kind.ordinal.toByte()
        }
    }
    val parts = listOf(
        ByteTensor(kinds, rows.size, names.size),
        LongTensor(words, words.size),
        ByteTensor(texts.toByteArray(), texts.size()),
    )
    return PackedExamples("rows", pack(parts))
}

internal fun packPictures(pictures: List<Picture>): PackedExamples {
    val tensors = pictures.map { picture ->
        val rgba = ByteBuffer.allocate(Math.multiplyExact(4, picture.pixels.size))
        picture.pixels.forEach { rgba.putInt(it.rotateLeft(8)) }
        ByteTensor(rgba.array(), picture.height, picture.width, 4)
    }
    return PackedExamples("pictures", pack(tensors))
}
