openapi: 3.1.0
info:
  title: Redpoll
  version: "1"
  description: |
    What devices and operators say to `redpoll serve`; protocol.md walks through it. Readers ignore keys that they do not
    know, except in an operator's request, and null stands for an optional key that is left out of a device's. limits.md
    has the limits on size. Every GET also answers HEAD. An unknown path gets 404 `no_such_route`, and a wrong method 405
    `wrong_method`.
servers:
  - url: http://127.0.0.1:4321
security:
  - device: []

paths:
  /healthz:
    get:
      summary: Whether the server is up and can store what it is sent
      security: []
      responses:
        "200":
          description: It is.
          content:
            application/json:
              schema: {type: object, required: [status], properties: {status: {const: ok}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/enrol:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Trade the job's token, or a JWT, for a credential of the device's own
      description: |
        A device whose credential is still good needs neither. A new one gets 429 with the reason `enrolment_rate` or
        `enrolment_full` past the job's limits. A JWT gets 503 with `unknown_key` while the server asks the provider for its key.
      security: [{enrolment: []}, {}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Enrolment"}
      responses:
        "200":
          description: The device is enrolled. Repeating the request with the same credential changes nothing.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Membership"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409":
          description: The id or the credential is another device's. A JWT of the id's user may replace its credential.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {const: device_taken}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/check-in:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Ask for a task
      description: A device that holds a task gets the same one again.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/TaskRequest"}
      responses:
        "200":
          description: A task, a time to wait, or the end.
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/TaskOffer"
                  - $ref: "#/components/schemas/Wait"
                  - $ref: "#/components/schemas/Farewell"
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/published:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: Ask what is published for this device
      description: It needs no task, and works after the job has ended. publishing.md has the rules.
      parameters:
        - {name: have, in: query, schema: {type: string}, description: The `tag` of the model that the device has}
      responses:
        "200":
          description: Without `model` if nothing is published for the device, or it has that already.
          content:
            application/json:
              schema:
                type: object
                required: [job_id, tag, candidate]
                properties:
                  job_id: {type: string}
                  tag: {type: string, description: Empty if nothing is published for the device}
                  candidate: {type: boolean, description: "Only a share of devices get it, and it may be withdrawn"}
                  model: {$ref: "#/components/schemas/ModelOffer"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/program:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: Download the model, without the numbers that training changes
      description: |
        It is laid out as a .redpoll file, and is the same for the whole job. Use the task's `path`, whose query says
        whether a large base is inside it.
      parameters: &conditions
        - {name: Range, in: header, schema: {type: string}, description: One range of bytes}
        - {name: If-Range, in: header, schema: {type: string}}
        - {name: If-None-Match, in: header, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "206": {$ref: "#/components/responses/SomeBytes"}
        "304": {description: The ETag is still right.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "416": {$ref: "#/components/responses/BadRange"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/base:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: Download the frozen weights that a detached program names
      parameters: *conditions
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "206": {$ref: "#/components/responses/SomeBytes"}
        "304": {description: The ETag is still right.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404":
          description: There is no such job, or its program is whole.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_base]}}}}
        "416": {$ref: "#/components/responses/BadRange"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/weights/{version}:
    parameters:
      - $ref: "#/components/parameters/job"
      - {name: version, in: path, required: true, schema: {type: integer, format: int64, minimum: 0}}
      - {name: exact, in: query, schema: {type: boolean, default: false}, description: "Not packed, whatever `compression.download` says"}
    get:
      summary: Download the numbers that training changes, as safetensors
      parameters: *conditions
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "206": {$ref: "#/components/responses/SomeBytes"}
        "304": {description: The ETag is still right.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404":
          description: There is no such job, or the version is not kept. That of an open task always is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        "416": {$ref: "#/components/responses/BadRange"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/weights/{version}/since/{held}:
    parameters:
      - $ref: "#/components/parameters/job"
      - {name: version, in: path, required: true, schema: {type: integer, format: int64, minimum: 0}}
      - {name: held, in: path, required: true, schema: {type: integer, format: int64, minimum: 0}}
    get:
      summary: Download the changes from an earlier version's weights, as safetensors
      description: |
        It has each tensor of the version. One with a list `redpoll.rows.NAME` beside it has only those rows, which
        include all that differ from `held` or any version after that.
      parameters: *conditions
      responses:
        "200": {$ref: "#/components/responses/Bytes"}
        "206": {$ref: "#/components/responses/SomeBytes"}
        "304": {description: The ETag is still right.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404":
          description: There is no such job, or these changes are not kept. Download the whole weights instead.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        "416": {$ref: "#/components/responses/BadRange"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/tasks/{task}/update:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/task"}]
    put:
      summary: Upload the result of a training task
      requestBody:
        required: true
        description: |
          Safetensors with the names and shapes of the task's weights: new minus old for a parameter, and the new value
          for a buffer. Floats may be of any float type. `__metadata__` has `examples` and, if it is known, `loss`.
          If the task has `sparse.uploads`, a parameter may have only the rows that `redpoll.rows.NAME` lists in rising order.
        content:
          application/octet-stream: {}
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        "422": {$ref: "#/components/responses/Unsound"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/tasks/{task}/parts/{upload}:
    parameters:
      - {$ref: "#/components/parameters/job"}
      - {$ref: "#/components/parameters/task"}
      - name: upload
        in: path
        required: true
        description: The device's name for this update. A task has one upload at a time.
        schema: {type: string, pattern: "^[0-9a-z]{1,32}$"}
      - name: bytes
        in: query
        required: true
        description: The size of the whole update. One that no update of the model can have gets 422, and leaves the task open.
        schema: {type: integer, format: int64, minimum: 1}
    get:
      summary: Ask how much of an update in parts has arrived
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "202": {$ref: "#/components/responses/PartsReceived"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        "422": {$ref: "#/components/responses/Unsound"}
        default: {$ref: "#/components/responses/AnyRoute"}
    put:
      summary: Upload a part of an update
      parameters:
        - {name: offset, in: query, required: true, schema: {type: integer, format: int64, minimum: 0}}
      requestBody:
        required: true
        description: |
          The update's bytes from `offset` on, after the whole was encrypted with ChaCha20 under a new key and a nonce of zero.
          They are kept only if `offset` is what the server has.
        content:
          application/octet-stream: {}
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "202": {$ref: "#/components/responses/PartsReceived"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        "422": {$ref: "#/components/responses/Unsound"}
        default: {$ref: "#/components/responses/AnyRoute"}
    post:
      summary: Make the parts the task's update
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [key, crc32]
              properties:
                key: {type: string, pattern: "^[0-9a-fA-F]{64}$", description: The server never stores it}
                crc32: {type: integer, format: int64, description: "Of the plain update. If it is wrong, the parts are dropped"}
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "202": {$ref: "#/components/responses/PartsReceived"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        "422": {$ref: "#/components/responses/Unsound"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/tasks/{task}/score:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/task"}]
    put:
      summary: Upload the result of an evaluation task
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ScoreSums"}
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        "422": {$ref: "#/components/responses/Unsound"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/tasks/{task}/decline:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/task"}]
    post:
      summary: Give a task back, which frees its client slot
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Declination"}
      responses:
        "200": {$ref: "#/components/responses/Receipt"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404": {$ref: "#/components/responses/UnknownTask"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/jobs/{job}/columns:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Ask for the columns of a job whose model names none, or propose them
      requestBody:
        required: true
        description: Of up to 1 MiB. An empty object only asks. A feature's categories are those that the job lists.
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Columns"}
      responses:
        "200":
          description: The first sound proposal, once it is stored; an empty object until there is one.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Columns"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Revoked"}
        "404":
          description: There is no such job; or release 0.1.0 began it, and its tables are read by position.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, by_position]}}}}
        "422":
          description: The columns do not fit the model's inputs, the model has its own, or the job has privacy or masking.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Refusal"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/access:
    get:
      summary: Which of the operator's two tokens this is
      security: [{admin: []}]
      responses:
        "200":
          description: The admin token, or the read-only one.
          content:
            application/json:
              schema: {type: object, required: [access], properties: {access: {enum: [admin, read_only]}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/bases/{sha256}:
    parameters: [{name: sha256, in: path, required: true, schema: {type: string, pattern: "^[0-9a-f]{64}$"}}]
    get:
      summary: Whether the server has this base, undamaged
      security: [{admin: []}]
      responses: &base_responses
        "200":
          description: Whether it is stored.
          content:
            application/json:
              schema:
                type: object
                required: [sha256, stored]
                properties: {sha256: {type: string}, stored: {type: boolean}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/AnyRoute"}
    put:
      summary: Store a base, before a job that names it is submitted
      description: The reply comes once it is durable. Bytes with another hash get 400, and a damaged base is replaced.
      security: [{admin: []}]
      requestBody:
        required: true
        content:
          application/octet-stream: {}
      responses: *base_responses

  /v1/admin/jobs:
    get:
      summary: All jobs, oldest first
      security: [{admin: []}]
      responses:
        "200":
          description: A summary of each.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/JobList"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/AnyRoute"}
    post:
      summary: Submit a job
      security: [{admin: []}]
      requestBody:
        required: true
        description: A package as `redpoll job submit` makes it, of up to 2 GiB. serve.md has its layout.
        content:
          application/octet-stream: {}
      responses:
        "200":
          description: The server has this job already, and it has not ended. A change of who may join takes effect.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Submitted"}
        "201":
          description: The job is stored and running.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Submitted"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "409":
          description: An unfinished job of this name differs, or the name is the id of a job.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [job_differs, name_taken]}}}}
        "422":
          description: The server cannot run the model, or the package is of a later release.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [unsupported]}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: A job's status
      security: [{admin: []}]
      parameters:
        - name: hash
          in: query
          description: "`false` saves hashing each new version"
          schema: {type: string, pattern: '^[^\x00]*$', examples: ["false"]}
      responses:
        "200":
          description: Its summary, and the details.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/JobStatus"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}
    delete:
      summary: Delete a job that has ended, with its versions, history and devices
      description: A name stands for its latest job, so a client that may send this twice should give the id.
      security: [{admin: []}]
      responses:
        "200":
          description: It is gone, and its room on the disk is free.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [name, id, deleted]
                properties: {name: {type: string}, id: {type: string}, deleted: {const: true}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409":
          description: It has not ended.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {const: job_running}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/rounds:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: A page of a job's history
      security: [{admin: []}]
      parameters:
        - {name: from, in: query, schema: {type: integer, format: int64, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 1000}}
      responses:
        "200":
          description: Rounds in order. Round 0 is the starting model. Scores are added to a round later.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Rounds"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/events:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: What operators have done to a job
      security: [{admin: []}]
      parameters:
        - {name: from, in: query, schema: {type: integer, format: int64, minimum: 0, default: 1}, description: The first number}
      responses:
        "200":
          description: In the order in which they happened. An order that changed nothing is no event.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Events"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/versions:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: The versions that are kept
      security: [{admin: []}]
      responses:
        "200":
          description: In rising order.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Versions"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/versions/{version}:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: Download a model
      security: [{admin: []}]
      parameters:
        - name: version
          in: path
          required: true
          description: "`best` is the best that has been scored so far; see `pending_scores` in the status."
          schema: {anyOf: [{enum: [latest, best]}, {type: integer, format: int64, minimum: 0}]}
        - name: format
          in: query
          description: The last four leave the base out. They are the trained tensors as safetensors, the weights as devices are offered them, and the two files of a peft adapter.
          schema: {enum: [redpoll, safetensors, pte, trained, offered, adapter_model, adapter_config], default: redpoll}
        - {name: batch_size, in: query, schema: {type: integer, minimum: 1, maximum: 1000000}, description: Only with `format=pte`}
      responses:
        "200":
          description: The file.
          headers:
            ETag: {required: true, schema: {type: string}}
            Content-Disposition: {required: true, schema: {type: string}}
            Redpoll-Version: {required: true, schema: {type: integer}}
          content:
            application/octet-stream: {}
        "206": {$ref: "#/components/responses/SomeBytes"}
        "304": {description: It has the ETag of If-None-Match.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404":
          description: There is no such job, or the version is not kept.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        "416": {$ref: "#/components/responses/BadRange"}
        "422":
          description: The model cannot be written in this format.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [unsupported]}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/versions/{version}/offer:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: What an owner needs to sign a version
      security: [{admin: []}]
      parameters:
        - {name: version, in: path, required: true, schema: {anyOf: [{enum: [latest, best]}, {type: integer, minimum: 0}]}}
      responses:
        "200":
          description: The version as devices are offered it, and the signatures of its job.
          content:
            application/json:
              schema:
                type: object
                required: [model, job_signatures]
                properties:
                  model: {$ref: "#/components/schemas/ModelOffer"}
                  job_signatures: {$ref: "#/components/schemas/Signatures"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404":
          description: There is no such job, or the version is not kept.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/settings:
    parameters: [{$ref: "#/components/parameters/job"}]
    get:
      summary: The keys that a job can change
      security: [{admin: []}]
      responses:
        "200":
          description: Those that have an effect. A job that was cancelled or gave up has none.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Settings"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}
    post:
      summary: Change a job's keys; more rounds reopen a finished job
      security: [{admin: []}]
      parameters: [{$ref: "#/components/parameters/once"}]
      requestBody:
        required: true
        description: All the changes are taken, or none. A key or a value that the job cannot take gets 400.
        content:
          application/json:
            schema:
              type: object
              required: [changes]
              additionalProperties: false
              properties:
                changes: {type: array, description: Empty only beside signatures, items: {type: string, description: "KEY=VALUE, as steering.md has it"}}
                signatures: {$ref: "#/components/schemas/Signatures", description: Of the job as it will be}
              examples: [{changes: [local.learning_rate=0.01]}]
      responses:
        "200": {$ref: "#/components/responses/Steered"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409": {$ref: "#/components/responses/JobOver"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/rollback:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/once"}]
    post:
      summary: Make a kept version's weights the next version
      security: [{admin: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [version]
              additionalProperties: false
              properties:
                version: {anyOf: [{enum: [latest, best]}, {type: integer, format: int64, minimum: 0}]}
      responses:
        "200": {$ref: "#/components/responses/Steered"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404":
          description: There is no such job, or the version is not kept.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        "409": {$ref: "#/components/responses/JobOver"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/pause:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/once"}]
    post:
      summary: Stop giving out tasks; those that devices hold may still be answered
      security: [{admin: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409": {$ref: "#/components/responses/JobOver"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/resume:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/once"}]
    post:
      summary: Go on with a paused job
      security: [{admin: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409": {$ref: "#/components/responses/JobOver"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/cancel:
    parameters: [{$ref: "#/components/parameters/job"}, {$ref: "#/components/parameters/once"}]
    post:
      summary: End a job for good
      security: [{admin: []}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        "409": {$ref: "#/components/responses/JobOver"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/publish:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Name a version for devices to predict with
      description: The job may have ended. An order that changes nothing makes no event.
      security: [{admin: []}]
      parameters: [{$ref: "#/components/parameters/once"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [version]
              properties:
                version: {oneOf: [{type: integer, minimum: 0}, {type: string, pattern: "^(latest|best|[0-9]+)$"}]}
                share: {type: [number, "null"], minimum: 0, maximum: 1, default: 1, description: Of the devices; 0 withdraws the version}
                signatures: {$ref: "#/components/schemas/Signatures", description: "Of the version; a signed job needs them, unless it has some"}
      responses:
        "200":
          description: What is published now.
          content:
            application/json:
              schema:
                type: object
                required: [name, id, version, share, published]
                properties:
                  name: {type: string}
                  id: {type: string}
                  version: {type: integer, description: The one that the order named}
                  share: {type: number}
                  published: {$ref: "#/components/schemas/Publication"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404":
          description: There is no such job, or the version is not kept or is damaged.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
                properties: {error: {properties: {reason: {enum: [no_such_job, no_such_version]}}}}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/revoke:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Ban a device or a user, and end its tasks
      security: [{admin: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NamedDevice"}
      responses:
        "200":
          description: It is revoked, whether or not it has enrolled.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/DeviceAccess"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/reinstate:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Undo a revocation, and forget the device's credential
      security: [{admin: []}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NamedDevice"}
      responses:
        "200":
          description: It may enrol afresh.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/DeviceAccess"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /v1/admin/jobs/{job}/token:
    parameters: [{$ref: "#/components/parameters/job"}]
    post:
      summary: Replace a job's enrolment token
      security: [{admin: []}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                token:
                  type: string
                  pattern: '^[ \t\r\n]*[!-~][ -~]{14,1022}[!-~][ \t\r\n]*$'
                  description: |
                    16 to 1,024 characters of plain ASCII, once the space around them is dropped. It may not have just two
                    dots, as a JWT has. By default the server makes one.
      responses:
        "200":
          description: Devices that have enrolled keep their credentials.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NewToken"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "404": {$ref: "#/components/responses/NoSuchJob"}
        default: {$ref: "#/components/responses/AnyRoute"}

  /metrics:
    get:
      summary: Figures for Prometheus
      security: [{admin: []}]
      responses:
        "200":
          description: In its text format. serve.md lists them.
          content:
            text/plain: {}
        "401": {$ref: "#/components/responses/Unauthorized"}
        default: {$ref: "#/components/responses/AnyRoute"}

components:
  securitySchemes:
    enrolment: {type: http, scheme: bearer, description: The job's token or a JWT. An open job needs neither.}
    device: {type: http, scheme: bearer, description: The device's credential or a JWT.}
    admin:
      type: http
      scheme: bearer
      description: |
        The server's admin token. Its read-only token may get /metrics, /v1/admin/access, the list of jobs, and a job's status,
        rounds, events, settings and list of versions. Any other route answers it with 403 and the reason `read_only`.

  parameters:
    job:
      {name: job, in: path, required: true, schema: {type: string}, description: "A job's id, or the latest of a name"}
    once:
      name: Idempotency-Key
      in: header
      description: |
        Up to 128 bytes, new for each order. Once an order has succeeded, a repeat with its key changes nothing and gets the
        same reply. Another order to the job with that key gets 400.
      schema: {type: string, pattern: '^[!-~]{1,128}$'}
    task: {name: task, in: path, required: true, schema: {type: integer, format: int64, minimum: 0}}

  responses:
    Bytes:
      description: All the bytes.
      headers:
        ETag: {required: true, schema: {type: string}}
      content:
        application/octet-stream: {}
    SomeBytes:
      description: The range that was asked for.
      headers:
        ETag: {required: true, schema: {type: string}}
        Content-Range: {required: true, schema: {type: string}}
      content:
        application/octet-stream: {}
    Receipt:
      description: What became of the task. It is stored, and sending the same again changes nothing.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Receipt"}
    PartsReceived:
      description: The task waits for more. Go on from `received`, which may be less than before.
      content:
        application/json:
          schema:
            type: object
            required: [received]
            properties: {received: {type: integer, minimum: 0}}
    Unauthorized:
      description: The token, credential or JWT is missing, wrong or expired.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {const: unauthorized}}}}
    Revoked:
      description: The operator has revoked the device or its user, or the user has too many devices.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {enum: [revoked, too_many_devices]}}}}
    NoSuchJob:
      description: There is no such job.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {const: no_such_job}}}}
    UnknownTask:
      description: There is no such job, or the device holds no such task.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {enum: [no_such_job, unknown_task]}}}}
    BadRange:
      description: The range lies past the end.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {const: bad_range}}}}
    Unsound:
      description: Nothing of it counts, and the task's client slot is free. A sound update may still follow.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {enum: [misshapen, not_finite, out_of_range, outlier]}}}}
    Job:
      description: It is done and stored. Doing it again changes nothing.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/JobSummary", unevaluatedProperties: false}
    Steered:
      description: It is stored. This is the job's summary, with the `summary` and `detail` of the order's event.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/JobSummary"
            required: [summary, detail]
            properties: {summary: {type: string}, detail: {type: object, additionalProperties: true}}
            unevaluatedProperties: false
    JobOver:
      description: The job has ended.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties: {error: {properties: {reason: {const: job_over}}}}
    AnyRoute:
      description: |
        400 `malformed`, 408 `too_slow`, 413 `too_large`, 429 `rate_limited`, 431 `head_too_large`, or 503 `unavailable` or
        `too_many_connections`. After 429 and 503, send the same again once Retry-After has passed.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Refusal"
            properties:
              error:
                properties:
                  reason:
                    enum: [malformed, too_slow, too_large, rate_limited, head_too_large, unavailable, too_many_connections]

  schemas:
    Refusal:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [reason, message]
          properties:
            reason: {type: string, description: For programs}
            message: {type: string, description: For people}
    DeviceId:
      type: string
      minLength: 1
      maxLength: 128
      pattern: '^[^\x00-\x1f\x7f]+$'
      description: Up to 128 bytes of UTF-8
    NamedDevice:
      type: object
      description: A device, or a user, who is the subject of JWTs.
      minProperties: 1
      maxProperties: 1
      additionalProperties: false
      properties: {device: {$ref: "#/components/schemas/DeviceId"}, user: {$ref: "#/components/schemas/DeviceId"}}
    Enrolment:
      type: object
      required: [device]
      properties:
        device: {$ref: "#/components/schemas/DeviceId"}
        credential:
          type: [string, "null"]
          pattern: "^([A-Za-z0-9_-]{32,128})?$"
          description: |
            A device that picks its own, and stores it first, can repeat an enrolment whose reply was lost. If it is empty,
            the server picks one.
    Membership:
      type: object
      required: [job_id, job_name, device, credential]
      properties:
        job_id: {type: string}
        job_name: {type: string}
        device: {type: string}
        credential: {type: string}
    TaskRequest:
      type: object
      properties:
        info:
          type: [object, "null"]
          description: Such as `platform` and `app_version`, for `[devices.require]` and for counts. Lengths are in bytes.
          maxProperties: 32
          propertyNames: {maxLength: 256}
          additionalProperties: {type: string, maxLength: 256}
        can_evaluate: {type: [boolean, "null"], default: false, description: The device has held-out data}
        is_new_run:
          type: [boolean, "null"]
          default: false
          description: The device has had no task since it was started, so a task that it declined before does not make it wait.
        takes_base:
          type: [boolean, "null"]
          default: false
          description: The device can fetch a base by itself. Without this, a float32 base comes inside the program.
        wants_final:
          type: [boolean, "null"]
          default: false
          description: If the job has finished, the reply is to offer its last version.
        held:
          type: [object, "null"]
          description: The version whose weights the device has kept.
          required: [job_id, version]
          properties:
            job_id: {type: string}
            version: {type: integer, format: int64, minimum: 0}
    TaskOffer:
      type: object
      required: [status, task]
      properties:
        status: {const: task}
        task:
          type: object
          required: [id, name, job_id, version, seed, time_left_ms, program, weights, local, config]
          properties:
            id: {type: integer, minimum: 0}
            name: {enum: [train, evaluate]}
            job_id: {type: string}
            version: {type: integer, minimum: 0, description: Rounds that had closed when the task began}
            seed: {type: integer, format: int64}
            time_left_ms: {type: integer, minimum: 0}
            program: {$ref: "#/components/schemas/Download"}
            weights: {$ref: "#/components/schemas/Download"}
            local: {$ref: "#/components/schemas/LocalTraining"}
            config: {$ref: "#/components/schemas/DeviceConfig"}
            base: &base
              type: object
              description: Only if the program is detached. A device that has a base with this hash need not fetch it.
              required: [sha256, bytes, path]
              properties:
                sha256: {type: string, pattern: "^[0-9a-f]{64}$"}
                bytes: {type: integer, minimum: 1}
                path: {type: string, description: From the server's base URL}
                url: {type: string, description: "The job's `devices.base_url`, to try first and without a credential"}
            sparse:
              type: object
              description: Only if the model has tables whose rows may travel alone.
              required: [uploads, downloads]
              properties:
                uploads: {type: boolean, description: The update may list its changed rows}
                downloads: {type: boolean, description: It pays to keep the weights for the next task}
                changes: {$ref: "#/components/schemas/Download"}
            signatures: {$ref: "#/components/schemas/Signatures"}
    Signatures: {type: string, description: "The owner's, one on each line; see protocol.md"}
    Download:
      type: object
      required: [path, bytes, crc32]
      properties:
        path: {type: string, description: From the server's base URL}
        bytes: {type: integer, minimum: 0}
        crc32: {type: integer, minimum: 0, maximum: 4294967295, description: As zlib computes it}
    LocalTraining:
      type: object
      description: The job's `[local]`, with the learning rate of this version.
      required: [epochs, batch_size, optimizer, learning_rate]
      properties:
        epochs: {type: integer, minimum: 1}
        steps: {type: integer, minimum: 1, description: "If it is there, so many steps stand in for the epochs"}
        batch_size: {type: integer, minimum: 1}
        shuffle: {type: boolean}
        drop_last: {type: boolean}
        smallest_batch: {type: integer, description: A last batch with fewer examples is left out}
        optimizer: {enum: [sgd, adam, adamw]}
        learning_rate: {type: number}
        weight_decay: {type: number}
        momentum: {type: number}
        dampening: {type: number}
        nesterov: {type: boolean}
        beta1: {type: number}
        beta2: {type: number}
        epsilon: {type: number}
        amsgrad: {type: boolean}
        proximal_mu: {type: number}
        precision: {enum: [mixed, float32], description: Left out when it is mixed}
        max_gradient_norm: {type: number, description: 0 for no clipping}
        procedure: {enum: [scaffold, fednova, ditto, statistics], description: Left out for plain training}
        ditto_lambda: {type: number, description: Only with the procedure ditto}
        statistics_bins: {type: integer, description: "Only with the procedure statistics, as are the next two"}
        statistics_weight_cap: {type: integer}
        statistics_norm: {type: number}
        strategy: {type: string, description: The name of the Python strategy whose `train` does the task}
    DeviceConfig:
      type: object
      description: The components to build. "@name" refers to one.
      required: [components, executors, in_filters, out_filters, handlers]
      properties:
        components:
          type: array
          items:
            type: object
            required: [type, name]
            properties: {type: {type: string}, name: {type: string}, args: {type: object}}
        executors: {type: object, additionalProperties: {type: string, pattern: "^@"}}
        in_filters: &references {type: array, items: {type: string, pattern: "^@"}}
        out_filters: *references
        handlers: *references
        upload:
          type: object
          description: If the job clips, compresses or masks. protocol.md says what a device does with these.
          required: [clip_norm, first_clip_norm, private, weight_cap, compression, keep, step, masking]
        guarantee:
          type: object
          description: In a private job, what its turns cost a device. protocol.md has the keys.
        data:
          type: object
          description: How a device that holds a table is to read it. Only the keys that the job sets.
          properties:
            label: {type: string}
            features: {type: array, items: {type: string}}
            header: {type: boolean}
    Wait:
      type: object
      required: [status, reason, retry_after_ms]
      properties:
        status: {const: retry}
        reason: {enum: [round_full, took_part, too_soon, paused, ineligible]}
        message: {type: string}
        retry_after_ms: {type: integer, minimum: 0}
    Farewell:
      type: object
      required: [status, reason]
      properties:
        status: {const: done}
        reason: {enum: [finished, cancelled, gave_up, used]}
        final: {$ref: "#/components/schemas/ModelOffer"}
    ModelOffer:
      type: object
      required: [job_id, version, program, weights, config]
      properties:
        job_id: {type: string}
        version: {type: integer, minimum: 0}
        program: {$ref: "#/components/schemas/Download"}
        weights: {$ref: "#/components/schemas/Download"}
        base: *base
        signatures: {$ref: "#/components/schemas/Signatures"}
        config:
          type: object
          properties:
            privacy: {type: object, description: The privacy stamp for the weights}
            private_from: {type: string}
            columns: {$ref: "#/components/schemas/Columns"}
    Publication:
      type: object
      required: [version, candidate]
      properties:
        version: {$ref: "#/components/schemas/MaybeCount", description: For all devices but the candidate's}
        candidate:
          type: [object, "null"]
          required: [version, share]
          properties:
            version: {type: integer}
            share: {type: number, exclusiveMinimum: 0, exclusiveMaximum: 1}
    ScoreSums:
      type: object
      description: Sums that no examples could give, such as more `correct` than `labels`, get 422 `out_of_range`.
      required: [examples, loss_weight, loss_sum, labels, correct]
      properties:
        examples: {$ref: "#/components/schemas/Tally", minimum: 1}
        loss_weight: {$ref: "#/components/schemas/Tally", minimum: 1, description: What the loss is a mean over}
        loss_sum: {type: [number, "null"], description: Null if it is not finite}
        labels: {$ref: "#/components/schemas/Tally", description: That were compared with a predicted class}
        correct: {$ref: "#/components/schemas/Tally"}
        top_k_labels:
          $ref: "#/components/schemas/MaybeTally"
          description: As `labels`, where there are more classes than the config's `top_k`, or 5
        top_k_correct: {$ref: "#/components/schemas/MaybeTally"}
        tokens: {$ref: "#/components/schemas/MaybeTally", description: "`loss_weight`, if the loss is a language model's"}
        values: {$ref: "#/components/schemas/MaybeTally", description: That a regression predicted}
        absolute_error_sum: {type: [number, "null"], minimum: 0}
        pairs: {type: [number, "null"], minimum: 0, description: Of a positive and a negative label}
        ordered_pairs: {type: [number, "null"], minimum: 0, description: In which the positive has the higher logit; a tie is half}
        breakdown:
          type: [object, "null"]
          description: The sums for each class, or for each target of a regression. Leave it out if the job is masked.
          properties:
            class_count: {type: integer, minimum: 0, maximum: 200, description: "Of the model, or 0 if its output does not show it"}
            multi_label: {type: boolean, description: "Yes-or-no label i has the classes 2i for no and 2i + 1 for yes"}
            classes:
              type: array
              description: For each class that occurs, its number, its labels, its predictions, and those that were right.
              items: {type: array, items: {$ref: "#/components/schemas/Tally"}, minItems: 4, maxItems: 4}
            targets:
              type: array
              maxItems: 64
              description: For each target, its values' count, their mean, their sum of squares about it, and the sum of squared errors.
              items: {type: array, items: {type: [number, "null"]}, minItems: 4, maxItems: 4}
      examples: [{examples: 4, loss_weight: 4, loss_sum: 2.5, labels: 4, correct: 3}]
    Tally: {type: integer, minimum: 0, maximum: 1099511627776, description: Written without a point}
    MaybeTally: {type: [integer, "null"], minimum: 0, maximum: 1099511627776}
    Columns:
      type: object
      properties:
        features:
          type: array
          description: In the order in which the model takes them.
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              kind: {enum: [number, category, time], default: number}
              input: {type: integer, minimum: 0, default: 0, description: The model's input that it is part of}
              origin: {type: number, description: "A time becomes (seconds since 1970 - origin) / unit"}
              unit: {type: number, exclusiveMinimum: 0}
              categories: {type: array, items: {type: string}, readOnly: true}
              date_order: {const: unknown, readOnly: true}
        labels: {type: array, items: {type: string}, description: The names of the columns of labels}
    Declination:
      type: object
      required: [reason]
      properties:
        reason:
          type: string
          description: |
            `no_data`, `memory`, `disk`, `unsupported`, `diverged`, `out_of_range` (as of a masked sum), `refused` (the server has refused its update for this version),
            `too_large` (its upload gets 413), `cut_off` (its upload never arrives whole), `privacy_limit` (its own count allows no more),
            `unsigned`, `foreign_signature`, `expired_signature`, `altered` (it is not what the app's owner has signed) or
            `failed`; or `interrupted`, after which the device may have another task
            in the same round. Any other counts as `failed`.
        message: {type: [string, "null"]}
    Receipt:
      type: object
      required: [outcome, repeated]
      properties:
        outcome:
          description: "`superseded` if the device has had a later task, so that this one is forgotten."
          enum: [accepted, declined, returned, expired, surplus, stale, misshapen, not_finite, out_of_range, outlier,
                 superseded]
        repeated: {type: boolean, description: "The task had ended before, so this changed nothing"}
    Figure: {type: [number, "null"], description: "Null if it is not known, or not finite"}
    MaybeCount: {type: [integer, "null"]}
    Counts: {type: object, additionalProperties: {type: integer}}
    JobSummary:
      description: Keys that end in `_ms` count from 1970.
      required: [name, id, status, reason, explanation, rounds, total_rounds, progress, updates, accuracy, best_accuracy]
      properties:
        name: {type: string}
        id: {type: string}
        status: {enum: [running, paused, finished, cancelled, gave_up]}
        reason:
          enum: [advancing, no_devices, unauthorized, revoked, malformed, ineligible, devices_used_up, devices_resting,
                 too_few_devices, waiting_for_updates, updates_refused, tasks_declined, tasks_expired, storage, paused,
                 origin_refused, privacy_limits, unmasker, damaged, memory, aggregating, step_failed, no_strategy,
                 unknown_key, enrolment_rate, enrolment_full, too_many_devices, finished, cancelled, gave_up]
        explanation: {type: string, description: "One sentence on the reason, and what would help. It may quote a device"}
        rounds: {type: integer, description: That have closed}
        version: {type: integer, description: "The latest. Each round makes one, and so does each rollback"}
        total_rounds: {type: integer}
        progress: {type: number, minimum: 0, maximum: 1}
        created_ms: {type: integer}
        seconds: {type: number, description: "From its start until now, or until the last update of an ended job"}
        seconds_left: {$ref: "#/components/schemas/Figure", description: At the median pace of the last 15 rounds}
        updates: {type: integer, description: "Accepted, with those of the open round"}
        refused: {type: integer}
        accuracy: {$ref: "#/components/schemas/Figure", description: "Of `scored_version`, as is `loss`"}
        best_accuracy: {$ref: "#/components/schemas/Figure", description: The highest of any version}
        loss: {$ref: "#/components/schemas/Figure"}
        train_loss: {$ref: "#/components/schemas/Figure", description: The devices' mean in the last round}
        privacy:
          type: [object, "null"]
          description: The spend so far, with the keys that privacy.md lists. Null without `[privacy]`.
          required: [epsilon, delta, budget, noise_multiplier]
        scored_version: {$ref: "#/components/schemas/MaybeCount"}
        best_version: {$ref: "#/components/schemas/MaybeCount"}
        best_metric: {type: [string, "null"], description: What `best_version` was chosen by}
        best_value: {$ref: "#/components/schemas/Figure", description: Its value of that metric}
        published: {$ref: "#/components/schemas/Publication"}
        evaluation:
          type: object
          description: These keys of the job's `[evaluation]`. `target_metric` is null without a target.
          properties: {devices: {type: integer}, top_k: {type: integer}, metrics: {type: array, items: {type: string}},
                       target_metric: {type: [string, "null"]}}
        device_score:
          type: [object, "null"]
          description: The latest that devices gave on their own data, with any further metrics that suit the task.
          properties:
            version: {type: integer}
            devices: {type: integer}
            accuracy: {$ref: "#/components/schemas/Figure"}
            loss: {$ref: "#/components/schemas/Figure"}
            accuracy_spread: {$ref: "#/components/schemas/Spread"}
            loss_spread: {$ref: "#/components/schemas/Spread"}
            rounds: {type: integer, description: "In a private job, how many rounds the score covers"}
          patternProperties:
            "_interval$": {$ref: "#/components/schemas/Interval"}
        metrics:
          type: object
          description: The latest on the evaluation data, by the names in jobs.md and in `evaluation.metrics`.
          additionalProperties: {$ref: "#/components/schemas/Figure"}
        bytes_up: {type: integer}
        bytes_down: {type: integer}
    JobList:
      type: object
      required: [jobs]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/JobSummary", unevaluatedProperties: false}}
    Submitted:
      $ref: "#/components/schemas/JobSummary"
      type: object
      required: [created, token]
      properties:
        created: {type: boolean}
        token: {type: [string, "null"], description: "The enrolment token, if the server has just made it"}
    JobStatus:
      $ref: "#/components/schemas/JobSummary"
      type: object
      required: [model_sha256, round, pending_scores, tasks, funnel, cohorts, complaints, storage_trouble]
      properties:
        time_ms: {type: integer, description: The server's clock}
        mode: {enum: [sync, async]}
        access: {enum: [token, open]}
        enrolment_token:
          type: [object, "null"]
          description: Null if the job has none.
          properties:
            file:
              type: [string, "null"]
              description: Where in its folder a server that is started with the job's file writes the first token. Null if `devices.token_file` gave it.
        flare: {type: boolean}
        model_sha256:
          type: [string, "null"]
          description: Of the latest version as safetensors. Null with `hash=false`, and perhaps during storage trouble.
        round:
          type: object
          description: The open one.
          required: [updates, updates_per_round, open_tasks, free_places]
          properties: {updates: {type: integer}, updates_per_round: {type: integer}, open_tasks: {type: integer},
                       free_places: {type: integer}}
        columns:
          description: Those that a device has proposed; null until then, and if the model has its own.
          oneOf: [{$ref: "#/components/schemas/Columns"}, {type: "null"}]
        enrolled_devices: {type: integer}
        guest_devices: {type: integer, description: Those that take part without a credential}
        signatures:
          type: array
          description: One for each key that has signed the job.
          items:
            type: object
            required: [key, expires_ms]
            properties: {key: {type: string}, expires_ms: {type: integer}}
        jwt_keys:
          type: [object, "null"]
          description: Null if the job takes no JWTs.
          required: [count, read_ms, trouble]
          properties:
            count: {type: integer}
            read_ms: {$ref: "#/components/schemas/MaybeCount", description: When this server last read them from the provider}
            trouble: {type: [string, "null"], description: Why its latest reading failed}
        last_check_in_ms: {$ref: "#/components/schemas/MaybeCount", description: Since the server started}
        pending_scores: {type: array, items: {type: integer}, description: Versions that wait to be scored}
        evaluation_failure:
          type: [object, "null"]
          description: The latest version that could not be scored, unless a later one was.
          properties: {version: {type: integer}, message: {type: string}}
        damage: {type: [string, "null"], description: "What is damaged in the job's stored state, including versions that it can do without"}
        storage_trouble: {type: [string, "null"], description: "Why the latest write failed, until one succeeds"}
        unmasker_trouble: {type: [string, "null"], description: "Why the unmasker last failed, until it answers"}
        statistics:
          type: [object, "null"]
          description: Only for a statistics job. Its result as statistics.md describes it; null until its round has closed.
        tasks: {$ref: "#/components/schemas/Counts", description: Training tasks by their state}
        funnel: {$ref: "#/components/schemas/Counts", description: "By event, as serve.md lists them. Zeros are left out"}
        cohorts:
          type: array
          items:
            type: object
            required: [platform, app_version, funnel]
            properties:
              platform: {type: string}
              app_version: {type: string}
              funnel: {$ref: "#/components/schemas/Counts"}
        complaints:
          type: object
          description: For each event that is a trouble, its latest case since the server started.
          additionalProperties:
            type: object
            required: [time_ms, device, detail]
            properties: {time_ms: {type: integer}, device: {type: string}, detail: {type: string}}
    Rounds:
      type: object
      required: [rounds, next]
      properties:
        next: {$ref: "#/components/schemas/MaybeCount", description: "The `from` of the next page, if there is one"}
        rounds:
          type: array
          items:
            type: object
            required: [round, time_ms, updates, bytes_up, bytes_down]
            properties:
              round: {type: integer, description: The version that it made}
              rollback_to: {type: integer, description: "Only if this is no round, but a rollback to that version"}
              time_ms: {type: integer}
              updates: {type: integer}
              bytes_up: {type: integer, description: "Since the job began, as is `bytes_down`"}
              bytes_down: {type: integer}
              train_loss: {$ref: "#/components/schemas/Figure"}
              staleness: {type: number, description: The mean over its updates}
              accuracy: {$ref: "#/components/schemas/Figure"}
              loss: {$ref: "#/components/schemas/Figure"}
              device_accuracy: {$ref: "#/components/schemas/Figure"}
              device_loss: {$ref: "#/components/schemas/Figure"}
              scoring_devices: {type: integer}
              device_accuracy_spread: {$ref: "#/components/schemas/Spread"}
              device_loss_spread: {$ref: "#/components/schemas/Spread"}
              device_rounds: {type: integer, description: "In a private job, how many rounds the devices' score covers"}
            patternProperties:
              "^device_(loss|accuracy|mean_absolute_error)_interval$": {$ref: "#/components/schemas/Interval"}
              "^(device_)?(top_k_accuracy|auc|balanced_accuracy|precision|recall|f1|perplexity|mean_absolute_error|root_mean_square_error|r2)$": {$ref: "#/components/schemas/Figure"}
              "^(?!device_)": {$ref: "#/components/schemas/Figure", description: "Also each of the job's `evaluation.metrics`"}
    Events:
      type: object
      required: [events]
      properties:
        events:
          type: array
          items:
            type: object
            required: [number, time_ms, version, kind, summary, detail]
            properties:
              number: {type: integer, minimum: 1}
              time_ms: {type: integer}
              version: {type: integer, description: The job's latest just after it}
              kind: {type: string, examples: [set, rollback, publish, pause, resume, cancel]}
              summary: {type: string, description: A sentence}
              detail: {type: object, additionalProperties: true}
    Settings:
      type: object
      required: [settings]
      properties:
        settings:
          type: array
          items:
            type: object
            required: [key, value, pending, waits]
            properties:
              key: {type: string}
              value: {description: "As a job file has it; null if it is not set"}
              pending: {description: "What it becomes when the open round ends, if it `waits`; else null"}
              waits: {type: boolean}
    Interval:
      type: object
      description: The 95% interval that a private job's noise leaves around a score.
      required: [low, high]
      properties: {low: {type: number}, high: {type: number}}
    Spread:
      type: object
      description: Over the devices that scored, to three digits.
      properties: {min: {type: number}, p10: {type: number}, median: {type: number}, p90: {type: number}, max: {type: number}}
    Versions:
      type: object
      required: [latest, best, versions]
      properties:
        latest: {type: integer}
        best: {$ref: "#/components/schemas/MaybeCount"}
        published: {$ref: "#/components/schemas/Publication"}
        best_metric: {type: string}
        versions:
          type: array
          items:
            type: object
            required: [version, time_ms, accuracy, loss]
            properties:
              version: {type: integer}
              time_ms: {type: integer}
              accuracy: {$ref: "#/components/schemas/Figure"}
              loss: {$ref: "#/components/schemas/Figure"}
              rollback_to: {$ref: "#/components/schemas/MaybeCount", description: "The version whose weights it has, if a rollback made it"}
              metrics: {type: object, description: "All that it has, by the names in jobs.md"}
    DeviceAccess:
      type: object
      required: [revoked, was_enrolled]
      properties:
        device: {type: string}
        user: {type: string, description: "The one that was named, or the device's"}
        devices: {type: integer, description: How many a user that was named has}
        revoked: {type: boolean}
        was_enrolled: {type: boolean}
    NewToken:
      type: object
      required: [name, token]
      properties:
        name: {type: string}
        token: {type: [string, "null"], description: Only if the server made it}
