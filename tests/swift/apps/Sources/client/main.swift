// Usage: client PLAN.json. It runs a device, or else predicts with a model, and prints what came of it as JSON.
import Foundation
import Redpoll

struct Plan: Decodable {
    var server: URL?
    var job: String?
    var token: String?
    var id: String?
    var state: String?
    var model: String?
    /// One of these three holds the examples. A point is two numbers and a class.
    var points: [[Float]]?
    var rows: [[String: JSONCell]]?
    var texts: [String]?
    var targets: [String]?
    /// The folder of a store, which gets the examples and stands in for them.
    var store: String?
    var hasHeldOut: Bool?
    var sourceThrows: Bool?
    var sourceSeconds: Double?
    /// It waits as long as it does by default.
    var isPatient: Bool?
    var cancelsAtAStep: Bool?
    var once: Bool?
    /// "fetch" or "kept": it does not train, but saves the published model.
    var published: String?
    var seconds: Double?

    var given: Examples? {
        if let texts { return .texts(texts, targets: targets) }
        if let rows { return .rows(rows.map { $0.mapValues(\.cell) }) }
        guard let points else { return nil }
        return .tensors(
            inputs: [Tensor(.float32(points.flatMap { $0[..<2] }), shape: [points.count, 2])],
            labels: [Tensor(.int64(points.map { Int64($0[2]) }), shape: [points.count])])
    }
}

struct JSONCell: Decodable {
    let cell: Cell

    init(from decoder: any Decoder) throws {
        let value = try decoder.singleValueContainer()
        if let bool = try? value.decode(Bool.self) {
            cell = .bool(bool)
        } else if let integer = try? value.decode(Int64.self) {
            cell = .integer(integer)
        } else if let number = try? value.decode(Double.self) {
            cell = .number(number)
        } else if let seconds = try? value.decode([Double].self) {
            cell = .date(Date(timeIntervalSince1970: seconds[0]))
        } else {
            cell = try value.decodeNil() ? .missing : .text(value.decode(String.self))
        }
    }
}

struct SecretError: Error {}

extension Plan: DataSource {
    func examples() async throws -> Examples? {
        if let sourceSeconds { try await Task.sleep(for: .seconds(sourceSeconds)) }
        if sourceThrows == true { throw SecretError() }
        return given
    }
}

func plain(_ value: Answer.Value) -> Any {
    switch value {
    case .name(let name): name
    case .integer(let integer): integer
    case .number(let number): number
    case .list(let values): values.map(plain)
    }
}

@MainActor func predict(_ plan: Plan) async throws -> [String: Any] {
    let model = try Model(contentsOf: URL(fileURLWithPath: plan.model!))
    let answer =
        if case .rows(let rows) = plan.given {
            try await model.predict(rows: rows)
        } else {
            try await model.predict(texts: plan.texts!, topK: 3)
        }
    return [
        "values": answer.values.map(plain), "probabilities": answer.probabilities ?? [], "tokens": answer.tokens ?? [],
        "warnings": answer.warnings, "classes": model.classes, "description": model.description,
    ]
}

@MainActor func fetch(_ device: Device, isOffline: Bool) async throws -> [String: Any] {
    guard let published = try await isOffline ? device.kept() : device.fetch() else { return [:] }
    try await published.model.save(to: URL(fileURLWithPath: "published.redpoll"))
    return ["version": published.version, "new": published.isNew, "failed": published.error != nil]
}

@MainActor func join(_ plan: Plan) async throws -> [String: Any] {
    let options = DeviceOptions(
        job: plan.job ?? "job", stateFolder: URL(fileURLWithPath: plan.state ?? "device"), token: plan.token,
        id: plan.id, info: ["app_version": "7"], keepsModel: true,
        longestWait: plan.isPatient == true ? nil : .milliseconds(20))
    if let how = plan.published {
        return try await fetch(Device(server: plan.server!, options: options), isOffline: how == "kept")
    }
    var data: any DataSource = plan
    if let folder = plan.store {
        let store = try await ExampleStore(folder: URL(fileURLWithPath: folder))
        if let given = plan.given { try await store.append(given) }
        data = store
    }
    let device = try Device(
        server: plan.server!, options: options, data: data, heldOut: plan.hasHeldOut == true ? data : nil)
    let events = device.events()
    let running = Task {
        if let seconds = plan.seconds { return try await device.run(for: .seconds(seconds)) }
        return try await plan.once == true ? device.runOnce() : device.run()
    }
    var (steps, ends, log) = (0, [Int](), [String]())
    for await event in events {
        switch event {
        case .step where plan.cancelsAtAStep == true: running.cancel()
        case .step: steps += 1
        case .taskEnded(let tasks, _): ends.append(tasks)
        case .log(_, let line): log.append(line)
        case .waiting: break
        }
    }
    let outcome = try await running.value
    try await device.model?.save(to: URL(fileURLWithPath: "kept.redpoll"))
    return [
        "finished": outcome.finished, "reason": outcome.reason, "accepted": outcome.accepted, "steps": steps,
        "ends": ends, "log": log,
    ]
}

let plan = try JSONDecoder().decode(Plan.self, from: Data(contentsOf: URL(fileURLWithPath: CommandLine.arguments[1])))
let report: [String: Any]
do {
    report = try await plan.server == nil ? predict(plan) : join(plan)
} catch let error as RedpollError {
    report = ["error": "\(error.kind): \(error.message)"]
} catch {
    report = ["error": "\(type(of: error))"]
}
FileHandle.standardOutput.write(try JSONSerialization.data(withJSONObject: report))
