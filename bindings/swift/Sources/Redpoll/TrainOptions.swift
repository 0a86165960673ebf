/// The keys of a job's `[local]`, with the same meanings and, where nil, defaults. A setting of another optimiser
/// than the chosen one is an error.
public struct TrainOptions: Sendable {
    public enum Optimizer: String, Sendable, Encodable {
        case sgd, adam, adamw
    }

    /// With `float32`, frozen weights in int8 or int4 are multiplied in floats.
    public enum Precision: String, Sendable, Encodable {
        case mixed, float32
    }

    public var epochs: Int?
    /// A fixed number of steps, in place of epochs.
    public var steps: Int?
    /// By default 10, or the one that the model was exported for.
    public var batchSize: Int?
    public var optimizer: Optimizer?
    public var learningRate: Double?
    public var momentum: Double?
    public var shuffle: Bool?
    public var dropLast: Bool?
    public var weightDecay: Double?
    public var dampening: Double?
    public var nesterov: Bool?
    public var beta1: Double?
    public var beta2: Double?
    public var epsilon: Double?
    public var amsgrad: Bool?
    public var maxGradientNorm: Double?
    public var proximalMu: Double?
    public var precision: Precision?
    /// Of shuffling, dropout and transforms.
    public var seed: UInt64

    public init(
        epochs: Int? = nil,
        steps: Int? = nil,
        batchSize: Int? = nil,
        optimizer: Optimizer? = nil,
        learningRate: Double? = nil,
        momentum: Double? = nil,
        shuffle: Bool? = nil,
        dropLast: Bool? = nil,
        weightDecay: Double? = nil,
        dampening: Double? = nil,
        nesterov: Bool? = nil,
        beta1: Double? = nil,
        beta2: Double? = nil,
        epsilon: Double? = nil,
        amsgrad: Bool? = nil,
        maxGradientNorm: Double? = nil,
        proximalMu: Double? = nil,
        precision: Precision? = nil,
        seed: UInt64 = 0
    ) {
        self.epochs = epochs
        self.steps = steps
        self.batchSize = batchSize
        self.optimizer = optimizer
        self.learningRate = learningRate
        self.momentum = momentum
        self.shuffle = shuffle
        self.dropLast = dropLast
        self.weightDecay = weightDecay
        self.dampening = dampening
        self.nesterov = nesterov
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon
        self.amsgrad = amsgrad
        self.maxGradientNorm = maxGradientNorm
        self.proximalMu = proximalMu
        self.precision = precision
        self.seed = seed
    }

    func encoded() throws -> String {
        try json(of: [
            "epochs": epochs,
            "steps": steps,
            "batch_size": batchSize,
            "optimizer": optimizer,
            "learning_rate": learningRate,
            "momentum": momentum,
            "shuffle": shuffle,
            "drop_last": dropLast,
            "weight_decay": weightDecay,
            "dampening": dampening,
            "nesterov": nesterov,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
            "amsgrad": amsgrad,
            "max_gradient_norm": maxGradientNorm,
            "proximal_mu": proximalMu,
            "precision": precision,
        ])
    }
}
