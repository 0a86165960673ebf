package redpoll

import java.io.File
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertFailsWith

/** Making a transport or a device connects to nothing. */
class TransportTest {
    @Test
    fun `plain HTTP beyond loopback is refused unless it is allowed`() {
        for (url in listOf("http://server.invalid", "http://127.0.0.1@server.invalid")) {
            val refusal = assertFailsWith<IllegalArgumentException> { HttpTransport(url) }
            assertContains(refusal.message!!, "allowPlainHttp")
            Device(url, DeviceOptions("job", File("unused"), allowPlainHttp = true), { null })
        }
    }
}
