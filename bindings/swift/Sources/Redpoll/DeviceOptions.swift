import Foundation

/// See docs/device.md. An option that is nil has its default.
public struct DeviceOptions: Sendable {
    /// The job's name.
    public var job: String
    /// A folder of its own, for its identity and unsent work. Each server needs one, and one device at a time may
    /// use it. On Apple's systems it is kept out of backups.
    public var stateFolder: URL
    /// The job's enrolment token, or a JWT.
    public var token: String?
    /// By default the stored one, or else a random one.
    public var id: String?
    /// What it says of itself, such as `app_version`, beside its `platform`.
    public var info: [String: String]
    /// For ``Device/model``. It costs a copy of the model after each task.
    public var keepsModel: Bool
    /// In bytes. A task that needs more is declined.
    public var memoryCeiling: Int64?
    /// This and the next two hold whatever a job says; see docs/privacy.md.
    public var unmaskerKey: String?
    public var minThreshold: Int?
    public var maxClipNorm: Double?
    /// The least noise multiplier, for one turn, that the unmasker must add. It needs `unmaskerKey`.
    public var minNoise: Double?
    /// The most that it spends over all jobs with this `stateFolder`. It needs `delta`.
    public var maxEpsilon: Double?
    /// Also that of ``Outcome/epsilon``; by default 1e-6.
    public var delta: Double?
    /// The most updates that it sends in one job.
    public var maxTurns: Int?
    /// Take an http URL beyond loopback, where others can read the token and the updates.
    public var allowPlainHttp: Bool
    /// How long to wait for a job that is not there yet; by default a minute, and zero for ever.
    public var jobTimeout: Duration?
    /// How long to go on trying a server that is away; by default zero, which is for ever.
    public var serverTimeout: Duration?
    /// Cuts the server's waits and the back-off short, for trials.
    public var longestWait: Duration?
    /// The run fails once so many tasks in a row have; by default 1, and 0 for never.
    public var failureLimit: Int?
    /// The most bytes of frozen weights that it keeps for later jobs; by default 4 GB.
    public var baseBudget: Int64?
    /// A .base or .redpoll file, or a folder of them. If one has a job's frozen weights, they are not downloaded.
    public var bundledBase: URL?
    /// The most that a step may use; by default the fast cores. Results do not depend on it.
    public var threads: Int?
    /// Public keys in hexadecimal, with commas between. It then takes only what one has signed; see docs/signing.md.
    public var ownerKeys: String?
    /// The conditions, such as charging. It is asked before each request and each step, off the main thread. While
    /// it is false the device waits, and a task in training is given back.
    public var mayTrain: @Sendable () -> Bool
    /// In place of `token`, for one that expires: it gives a fresh one. It may throw a `URLError` while offline.
    public var freshToken: (@Sendable () async throws -> String)?

    public init(
        job: String,
        stateFolder: URL,
        token: String? = nil,
        id: String? = nil,
        info: [String: String] = [:],
        keepsModel: Bool = false,
        memoryCeiling: Int64? = nil,
        unmaskerKey: String? = nil,
        minThreshold: Int? = nil,
        maxClipNorm: Double? = nil,
        minNoise: Double? = nil,
        maxEpsilon: Double? = nil,
        delta: Double? = nil,
        maxTurns: Int? = nil,
        allowPlainHttp: Bool = false,
        jobTimeout: Duration? = nil,
        serverTimeout: Duration? = nil,
        longestWait: Duration? = nil,
        failureLimit: Int? = nil,
        baseBudget: Int64? = nil,
        bundledBase: URL? = nil,
        threads: Int? = nil,
        ownerKeys: String? = nil,
        mayTrain: @escaping @Sendable () -> Bool = { true },
        freshToken: (@Sendable () async throws -> String)? = nil
    ) {
        self.job = job
        self.stateFolder = stateFolder
        self.token = token
        self.id = id
        self.info = info
        self.keepsModel = keepsModel
        self.memoryCeiling = memoryCeiling
        self.unmaskerKey = unmaskerKey
        self.minThreshold = minThreshold
        self.maxClipNorm = maxClipNorm
        self.minNoise = minNoise
        self.maxEpsilon = maxEpsilon
        self.delta = delta
        self.maxTurns = maxTurns
        self.allowPlainHttp = allowPlainHttp
        self.jobTimeout = jobTimeout
        self.serverTimeout = serverTimeout
        self.longestWait = longestWait
        self.failureLimit = failureLimit
        self.baseBudget = baseBudget
        self.bundledBase = bundledBase
        self.threads = threads
        self.ownerKeys = ownerKeys
        self.mayTrain = mayTrain
        self.freshToken = freshToken
    }

    func encoded() throws -> String {
        try json(of: [
            "job": job,
            "token": token,
            "device_id": id,
            "info": ["platform": platform].merging(info) { $1 },
            "keeps_model": keepsModel,
            "memory_ceiling": memoryCeiling,
            "unmasker_key": unmaskerKey,
            "min_threshold": minThreshold,
            "max_clip_norm": maxClipNorm,
            "min_noise": minNoise,
            "max_epsilon": maxEpsilon,
            "delta": delta,
            "max_turns": maxTurns,
            "job_timeout": jobTimeout?.text,
            "server_timeout": serverTimeout?.text,
            "longest_wait": longestWait?.text,
            "failure_limit": failureLimit,
            "base_budget": baseBudget,
            "bundled_base": bundledBase?.filePath(),
            "threads": threads,
            "owner_keys": ownerKeys,
        ])
    }
}

#if os(iOS)
    private let platform = "ios"
#elseif os(macOS)
    private let platform = "macos"
#else
    private let platform = "linux"
#endif

extension Duration {
    fileprivate var text: String { "\(wholeMilliseconds)ms" }
}
