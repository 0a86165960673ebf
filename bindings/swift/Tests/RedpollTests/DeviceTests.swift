import Foundation
import XCTest

@testable import Redpoll

/// Stands in for a server. tests/swift has the tests with a real one.
private struct Stub: Transport {
    let reply: @Sendable (Request) async throws -> Response

    func send(_ request: Request) async throws -> Response { try await reply(request) }
}

private let silent = Stub { _ in
    try await Task.sleep(for: .seconds(3600))
    throw RedpollError(.io, "the server is silent")
}

final class DeviceTests: XCTestCase {
    private let folder = FileManager.default.temporaryDirectory.appendingPathComponent(UUID().uuidString)

    override func tearDown() { try? FileManager.default.removeItem(at: folder) }

    private func device(_ transport: Stub, _ change: (inout DeviceOptions) -> Void = { _ in }) -> Device {
        var options = DeviceOptions(job: "job", stateFolder: folder)
        change(&options)
        return Device(transport: transport, options: options, data: xor)
    }

    func testALimitedRunReturnsAtAWaitThatWouldPassItsEnd() async throws {
        let busy = device(Stub { _ in Response(status: 503, headers: ["retry-after": "900"]) })
        let outcome = try await busy.run(for: .seconds(600))
        XCTAssertEqual(outcome.reason, "offline")
        XCTAssert((.seconds(890) ... .seconds(900)).contains(outcome.retryAfter), "\(outcome)")
    }

    func testALimitedRunSleepsThroughShortWaitsAndCutsARequestShort() async throws {
        let requests = Locked(0)
        let flaky = Stub { request in
            requests.with { $0 += 1 }
            return requests.with { $0 < 3 } ? Response(status: 503) : try await silent.send(request)
        }
        let outcome = try await device(flaky) { $0.longestWait = .milliseconds(10) }.run(for: .seconds(2))
        XCTAssertEqual(requests.with { $0 }, 3)
        XCTAssertEqual(outcome.reason, "stopped")
        XCTAssertFalse(outcome.finished)
    }

    func testItAsksForAFreshTokenUntilTheServerHasRefusedSeveral() async throws {
        let asked = Locked(0)
        let bearers = Locked<[String]>([])
        let refusing = Stub { request in
            bearers.with { $0.append(request.headers["Authorization"] ?? "") }
            return Response(status: 401, body: Data(#"{"error":{"reason":"unauthorized","message":"expired"}}"#.utf8))
        }
        let renewing = device(refusing) {
            $0.longestWait = .milliseconds(10)
            $0.freshToken = {
                asked.with { $0 += 1 }
                if asked.with({ $0 <= 10 }) { throw URLError(.notConnectedToInternet) }
                return "a.b.\(asked.with { $0 })"
            }
        }
        do {
            try await renewing.run()
            XCTFail("it did not throw")
        } catch let error as RedpollError {
            XCTAssert(error.message.contains("expired"), error.message)
        }
        XCTAssertEqual(bearers.with { $0 }, (11...18).map { "Bearer a.b.\($0)" })
    }

    func testItWaitsForItsConditionsAndHasOneRunAtATime() async throws {
        let waiting = device(Stub { _ in throw RedpollError(.invalid, "a request was made") }) {
            $0.mayTrain = { false }
        }
        let events = waiting.events()
        let running = Task { try await waiting.run() }
        let first = await events.first { if case .log = $0 { false } else { true } }
        XCTAssertEqual(first, .waiting(reason: "conditions", duration: .seconds(1)))
        await assertFails(.invalid, saying: "already running") { try await waiting.runOnce() }
        running.cancel()
        let result = await running.result
        XCTAssertThrowsError(try result.get()) { XCTAssert($0 is CancellationError) }
    }

    func testEachRunFreesTheStateFolderAndIsTheSameDevice() async throws {
        var ids = Set<String>()
        for _ in 0..<30 { ids.insert(try await device(silent).run(for: .zero).device) }
        XCTAssertEqual(ids.count, 1)
        #if canImport(Darwin)
            XCTAssertEqual(try folder.resourceValues(forKeys: [.isExcludedFromBackupKey]).isExcludedFromBackup, true)
        #endif
    }

    func testOnlyAFaultOfTheNetworkIsTriedAgain() async throws {
        struct Refusal: Error {}
        await assertFails(.invalid, saying: "Refusal") { try await device(Stub { _ in throw Refusal() }).run() }
        let away = Stub { _ in throw RedpollError(.io, "no route") }
        let outcome = try await device(away).runOnce()
        XCTAssertEqual(outcome.reason, "offline")
        // Less than a millisecond must not become zero, which is for ever.
        await assertFails(.io, saying: "no route") {
            try await device(away) { $0.serverTimeout = .microseconds(1) }.run(for: .seconds(20))
        }
    }

    func testABadOptionIsNamedBeforeAnyRequest() async throws {
        let changes: [String: (inout DeviceOptions) -> Void] = [
            "job must be some text": { $0.job = "" },
            "token": { $0.token = "two words" },
            "device id": { $0.id = String(repeating: "x", count: 1000) },
            "info": { $0.info = ["key": String(repeating: "x", count: 10_000)] },
            "memory_ceiling": { $0.memoryCeiling = 0 },
            "unmasker_key": { $0.unmaskerKey = "" },
            "min_threshold": { $0.minThreshold = -1 },
            "max_clip_norm must": { $0.maxClipNorm = 0 },
            "max_clip_norm cannot be inf": { $0.maxClipNorm = .infinity },
            "job_timeout": { $0.jobTimeout = .seconds(-1) },
            "server_timeout": { $0.serverTimeout = .seconds(Int64.min) },
            "longest_wait": { $0.longestWait = .microseconds(-1) },
            "failure_limit": { $0.failureLimit = -1 },
            "threads": { $0.threads = 0 },
            "owner_keys": { $0.ownerKeys = "ab" },
            "base_budget": { $0.baseBudget = -1 },
        ]
        for (part, change) in changes {
            await assertFails(.invalid, saying: part) { try await device(silent, change).run(for: .zero) }
        }
        await assertFails(.notFound, saying: "bundled_base") {
            try await device(silent) { $0.bundledBase = URL(fileURLWithPath: "absent.base") }.run(for: .zero)
        }
        let patient = try await device(silent) { $0.jobTimeout = .seconds(Int64.max) }.run(for: .zero)
        XCTAssertEqual(patient.reason, "stopped")
    }

    func testPlainHttpBeyondLoopbackIsRefusedUnlessAllowed() async throws {
        let server = URL(string: "http://server.invalid")!
        var options = DeviceOptions(job: "job", stateFolder: folder)
        await assertFails(.invalid, saying: "plain HTTP") { try Device(server: server, options: options, data: xor) }
        options.allowPlainHttp = true
        XCTAssertNoThrow(try Device(server: server, options: options, data: xor))
    }
}
