openapi: "3.1.0"
info:
  title: saltgate
  description: >-
    Run Salt's `local`, `runner` and `wheel` calls, follow their events, and look
    up every job.
  license:
    name: Apache-2.0
    identifier: Apache-2.0
  version: "0.1.0"
paths:
  /:
    get:
      tags:
      - salt-api
      summary: List the clients
      operationId: salt_api_welcome
      responses:
        "200":
          description: The clients that a lowstate may name.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
                - clients
              example:
                return: Welcome
                clients:
                - local
                - runner
            application/x-yaml:
              schema:
                type: object
                required:
                - return
                - clients
              example:
                return: Welcome
                clients:
                - local
                - runner
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security:
      - {}
    post:
      tags:
      - salt-api
      summary: Run a lowstate
      description: >-
        Every chunk is checked before the first one runs. The body may also be YAML or
        a form.
      operationId: salt_api_lowstate
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Lowstate"
            example:
            - client: local
              tgt: "*"
              fun: test.ping
        required: true
      responses:
        "200":
          description: A result for each chunk, in its client's shape. A batch has one for each minion.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1: true
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1: true
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /app:
    get:
      tags:
      - salt-api
      summary: The page of a front end
      description: >-
        It is the file of the master's `app` setting. A browser gets it at any of
        salt-api's paths.
      operationId: salt_api_app
      responses:
        "200":
          description: The page.
          content:
            "*/*":
              schema:
                type: string
              example: <!doctype html>
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security:
      - {}
  /docs:
    get:
      tags:
      - operations
      summary: This document, to browse
      operationId: viewer
      responses:
        "200":
          description: A page that loads nothing from elsewhere.
          content:
            text/html:
              schema:
                type: string
              example: <!doctype html>
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  "/docs/{file}":
    get:
      tags:
      - operations
      summary: A file of the viewer
      operationId: viewer_file
      parameters:
      - name: file
        in: path
        required: true
        schema:
          type: string
        example: swagger-ui.css
      responses:
        "200":
          description: The file.
          content:
            "*/*":
              schema:
                type: string
              example: .swagger-ui{}
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /events:
    get:
      tags:
      - salt-api
      summary: Follow events
      description: The token may also be in the cookie `session_id`, or in the query as `token`.
      operationId: salt_api_events
      responses:
        "200":
          description: The events that you may see.
          content:
            text/event-stream:
              schema:
                type: string
              example: |+
                retry: 400
                tag: salt/key
                data: {"tag": "salt/key", "data": {"id":"web1","act":"accept"}}

        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /healthz:
    get:
      tags:
      - operations
      summary: Whether the process is alive
      description: It is 503 once a background task has panicked. Restart saltgate then.
      operationId: healthz
      responses:
        "200":
          description: It is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Health"
              example:
                status: ok
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /hook:
    post:
      tags:
      - salt-api
      summary: Fire `salt/netapi/hook`
      operationId: salt_api_bare_hook
      requestBody:
        content:
          application/json:
            schema: {}
            example:
              build: 7
      responses:
        "200":
          description: The event is on the master's bus.
          content:
            application/json:
              schema:
                type: object
                required:
                - success
              example:
                success: true
            application/x-yaml:
              schema:
                type: object
                required:
                - success
              example:
                success: true
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  "/hook/{path}":
    post:
      tags:
      - salt-api
      summary: Fire `salt/netapi/hook/PATH`
      description: |-
        The event's data is `{body, post, headers}`: the body as text and as a value, and the headers without credentials.
        Its `_sender` names you. saltgate's own users and keys, and OIDC users, need the permission `@events`.
        With the master's `webhook_disable_auth` it takes no token, and has no `_sender`.
      operationId: salt_api_hook
      parameters:
      - name: path
        in: path
        required: true
        schema:
          type: string
        example: ci/done
      requestBody:
        content:
          application/json:
            schema: {}
            example:
              build: 7
      responses:
        "200":
          description: The event is on the master's bus.
          content:
            application/json:
              schema:
                type: object
                required:
                - success
              example:
                success: true
            application/x-yaml:
              schema:
                type: object
                required:
                - success
              example:
                success: true
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  /jobs:
    get:
      tags:
      - salt-api
      summary: List jobs
      operationId: salt_api_list_jobs
      responses:
        "200":
          description: >-
            The jobs that you may see, by jid, as far back as the master's own job cache
            reaches.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - "20261225040856123456":
                    Function: test.ping
                    Arguments: []
                    Target: "*"
                    Target-type: glob
                    User: admin
                    StartTime: 2026, Dec 25 04:08:56.123456
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - "20261225040856123456":
                    Function: test.ping
                    Arguments: []
                    Target: "*"
                    Target-type: glob
                    User: admin
                    StartTime: 2026, Dec 25 04:08:56.123456
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/jobs/{jid}":
    get:
      tags:
      - salt-api
      summary: Look up a job
      description: >-
        For someone who sees everyone's jobs, the master is asked about a jid that
        saltgate's store lacks.
      operationId: salt_api_get_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          type: string
        example: "20261225040856123456"
      responses:
        "200":
          description: The job as `jobs.list_job` gives it, and its returns so far.
          content:
            application/json:
              schema:
                type: object
                required:
                - info
                - return
              example:
                info:
                - jid: "20261225040856123456"
                  Function: test.ping
                  Arguments: []
                  Target: "*"
                  Target-type: glob
                  User: admin
                  StartTime: 2026, Dec 25 04:08:56.123456
                  Minions:
                  - web1
                  Result:
                    web1:
                      return: true
                      retcode: 0
                      success: true
                return:
                - web1: true
            application/x-yaml:
              schema:
                type: object
                required:
                - info
                - return
              example:
                info:
                - jid: "20261225040856123456"
                  Function: test.ping
                  Arguments: []
                  Target: "*"
                  Target-type: glob
                  User: admin
                  StartTime: 2026, Dec 25 04:08:56.123456
                  Minions:
                  - web1
                  Result:
                    web1:
                      return: true
                      retcode: 0
                      success: true
                return:
                - web1: true
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /keys:
    get:
      tags:
      - salt-api
      summary: List the minions' keys
      operationId: salt_api_list_keys
      responses:
        "200":
          description: The return of `key.list_all`.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                  minions:
                  - web1
                  minions_pre: []
                  minions_rejected: []
                  minions_denied: []
                  local: []
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                  minions:
                  - web1
                  minions_pre: []
                  minions_rejected: []
                  minions_denied: []
                  local: []
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
    post:
      tags:
      - salt-api
      summary: Make and accept a minion's key
      description: >-
        The body has `mid`, perhaps `force` and `keysize`, and credentials as for
        `/run`. The private key is kept nowhere.
      operationId: salt_api_make_key
      requestBody:
        content:
          application/json:
            schema:
              type: object
            example:
              mid: web9
              username: admin
              password: correct horse
              eauth: pam
        required: true
      responses:
        "200":
          description: "`minion.pub` and `minion.pem`."
          content:
            application/x-tar:
              schema:
                type: string
              example: minion.pub
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
      security:
      - {}
  "/keys/{mid}":
    get:
      tags:
      - salt-api
      summary: Show the fingerprint of a minion's key
      operationId: salt_api_get_key
      parameters:
      - name: mid
        in: path
        description: A minion's id, or a glob.
        required: true
        schema:
          type: string
        example: web1
      responses:
        "200":
          description: The return of `key.finger`.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                  minions:
                    web1: 51:93:b3:d0:9f:3a
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                  minions:
                    web1: 51:93:b3:d0:9f:3a
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /login:
    get:
      tags:
      - salt-api
      summary: Ask for a login
      operationId: salt_api_login_prompt
      responses:
        "200":
          description: Always the same.
          content:
            application/json:
              schema:
                type: object
                required:
                - status
                - return
              example:
                status: null
                return: Please log in
            application/x-yaml:
              schema:
                type: object
                required:
                - status
                - return
              example:
                status: null
                return: Please log in
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security:
      - {}
    post:
      tags:
      - salt-api
      summary: Log in
      operationId: salt_api_login
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SaltApiLogin"
        required: true
      responses:
        "200":
          description: A token, which is also in `X-Auth-Token` and in the cookie `session_id`.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - token: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
                  expire: 1798214936.1
                  start: 1798171736.1
                  user: admin
                  eauth: pam
                  perms:
                  - .*
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - token: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
                  expire: 1798214936.1
                  start: 1798171736.1
                  user: admin
                  eauth: pam
                  perms:
                  - .*
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
      security:
      - {}
  /logout:
    post:
      tags:
      - salt-api
      summary: Log out
      operationId: salt_api_logout
      responses:
        "200":
          description: The token works no more.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return: Your token has been cleared
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return: Your token has been cleared
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /metrics:
    get:
      tags:
      - operations
      summary: Metrics for Prometheus
      description: |-
        Any token will do, and none is needed with `--public-metrics`. One that is limited to some minions gets no counts
        of minions.
      operationId: metrics
      responses:
        "200":
          description: In the OpenMetrics text format.
          content:
            application/openmetrics-text:
              schema:
                type: string
              example: |
                saltgate_streams 3
                # EOF
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /minions:
    get:
      tags:
      - salt-api
      summary: Ask every minion for its grains
      operationId: salt_api_list_minions
      responses:
        "200":
          description: The grains, by minion.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1:
                    id: web1
                    os: Debian
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1:
                    id: web1
                    os: Debian
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
    post:
      tags:
      - salt-api
      summary: Start a job on minions
      operationId: salt_api_start_on_minions
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Lowstate"
            example:
            - tgt: "*"
              fun: test.ping
        required: true
      responses:
        "202":
          description: The jobs have started, and are stored.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
                - _links
              example:
                return:
                - jid: "20261225040856123456"
                  minions:
                  - web1
                _links:
                  jobs:
                  - href: /jobs/20261225040856123456
            application/x-yaml:
              schema:
                type: object
                required:
                - return
                - _links
              example:
                return:
                - jid: "20261225040856123456"
                  minions:
                  - web1
                _links:
                  jobs:
                  - href: /jobs/20261225040856123456
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  "/minions/{mid}":
    get:
      tags:
      - salt-api
      summary: Ask a minion for its grains
      operationId: salt_api_get_minion
      parameters:
      - name: mid
        in: path
        description: A minion's id, or a glob.
        required: true
        schema:
          type: string
        example: web1
      responses:
        "200":
          description: The grains, by minion.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1:
                    id: web1
                    os: Debian
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1:
                    id: web1
                    os: Debian
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /openapi.yaml:
    get:
      tags:
      - operations
      summary: This document
      operationId: specification
      responses:
        "200":
          description: OpenAPI 3.1.
          content:
            application/yaml:
              schema:
                type: object
              example:
                openapi: "3.1.0"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /readyz:
    get:
      tags:
      - operations
      summary: Whether every part works
      description: "The 503 names each part that does not: `database`, `store`, `spool`, `master`, or `saltgate` while it stops."
      operationId: readyz
      responses:
        "200":
          description: Every part works.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Health"
              example:
                status: ok
                parts:
                  database: ok
                  master: ok
                  spool: ok
                  store: ok
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /run:
    post:
      tags:
      - salt-api
      summary: Run a lowstate without a session
      description: Each chunk has a `token`, or `username`, `password` and `eauth`.
      operationId: salt_api_run
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Lowstate"
            example:
            - client: local
              tgt: "*"
              fun: test.ping
              username: admin
              password: correct horse
              eauth: pam
        required: true
      responses:
        "200":
          description: A result for each chunk, in its client's shape. A batch has one for each minion.
          content:
            application/json:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1: true
            application/x-yaml:
              schema:
                type: object
                required:
                - return
              example:
                return:
                - web1: true
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
      security:
      - {}
  "/static/{path}":
    get:
      tags:
      - salt-api
      summary: A file of a front end
      description: It is in the folder of the master's `static` setting.
      operationId: salt_api_static
      parameters:
      - name: path
        in: path
        required: true
        schema:
          type: string
        example: main.css
      responses:
        "200":
          description: The file.
          content:
            "*/*":
              schema:
                type: string
              example: body {}
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security:
      - {}
  /stats:
    get:
      tags:
      - salt-api
      summary: Show how long the server has run
      description: >-
        Front ends ask it to learn whether their session lasts. With the master's
        `stats_disable_auth` it takes no token.
      operationId: salt_api_stats
      responses:
        "200":
          description: >-
            Under the name that clients know from CherryPy. `/metrics` has all other
            figures.
          content:
            application/json:
              schema:
                type: object
                required:
                - CherryPy Applications
              example:
                CherryPy Applications:
                  Enabled: true
                  Server Version: saltgate/1.0.0
                  Start Time: 1798171736.1
                  Current Time: 1798171796.1
                  Uptime: 60.0
            application/x-yaml:
              schema:
                type: object
                required:
                - CherryPy Applications
              example:
                CherryPy Applications:
                  Enabled: true
                  Server Version: saltgate/1.0.0
                  Start Time: 1798171736.1
                  Current Time: 1798171796.1
                  Uptime: 60.0
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /token:
    post:
      tags:
      - salt-api
      summary: Make a token for `/run`
      description: A user of the master's eauth needs the right to run the runner `auth.mk_token`.
      operationId: salt_api_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SaltApiLogin"
        required: true
      responses:
        "200":
          description: "A token for each login: Salt's own, or saltgate's for a local user."
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
              example:
              - start: 1798171736.1
                expire: 1798214936.1
                name: admin
                eauth: pam
                token: edb70ab698492855f5dd01578e66f353ebeabf74cbdb3bdfd89c52d5b7992b1c
            application/x-yaml:
              schema:
                type: array
                items:
                  type: object
              example:
              - start: 1798171736.1
                expire: 1798214936.1
                name: admin
                eauth: pam
                token: edb70ab698492855f5dd01578e66f353ebeabf74cbdb3bdfd89c52d5b7992b1c
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
      security:
      - {}
  /ui:
    get:
      tags:
      - operations
      summary: The console
      operationId: console
      responses:
        "200":
          description: A page that loads nothing from elsewhere.
          content:
            text/html:
              schema:
                type: string
              example: <!doctype html>
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /ui/:
    get:
      tags:
      - operations
      summary: The console, with a final slash
      operationId: console_with_slash
      responses:
        "200":
          description: The same page as `/ui`.
          content:
            text/html:
              schema:
                type: string
              example: <!doctype html>
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  "/ui/{path}":
    get:
      tags:
      - operations
      summary: A view or a file of the console
      operationId: console_path
      parameters:
      - name: path
        in: path
        required: true
        schema:
          type: string
        example: jobs
      responses:
        "200":
          description: Below `assets/` a file, and otherwise the page.
          content:
            "*/*":
              schema:
                type: string
              example: <!doctype html>
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /v1/actions:
    get:
      tags:
      - actions
      summary: List actions
      operationId: list_actions
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Those that you may run, by name. An admin gets all.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Action"
              example:
                items:
                - name: check-web
                  user: admin
                  eauth: local
                  master: east
                  saved_at: "2026-12-25T04:08:56.120000Z"
                  may_run: true
                  description: Check a web server
                  parameters:
                    host:
                      pattern: web[0-9]+
                  call:
                    tgt:
                      get_param: host
                    fun: test.ping
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/actions/{name}":
    get:
      tags:
      - actions
      summary: Look up an action
      operationId: get_action
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: check-web
      responses:
        "200":
          description: The action.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Action"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    put:
      tags:
      - actions
      summary: Save an action
      description: >-
        It takes the right `admin`, and the right to make the call. A 422 lists every
        problem in `errors`.
      operationId: save_action
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: check-web
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ActionRequest"
          application/yaml:
            schema:
              $ref: "#/components/schemas/ActionRequest"
        required: true
      responses:
        "200":
          description: It was replaced.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Action"
        "201":
          description: It is new.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Action"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - actions
      summary: Remove an action
      description: It takes the right `admin`.
      operationId: remove_action
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: check-web
      responses:
        "204":
          description: It is gone. Its jobs stay.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/actions/{name}/run":
    post:
      tags:
      - actions
      summary: Run an action
      description: >-
        It takes the right `run.NAME`. The call goes by the rights that it was saved
        with and through the rules, and the job is yours.
      operationId: run_action
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: check-web
      - name: wait
        in: query
        description: As the body's `wait`, where that is not given.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: "#/components/schemas/ActionRun"
              - type: "null"
            example:
              parameters:
                host: web1
      responses:
        "200":
          description: The finished job, whether it succeeded or not.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "202":
          description: "The job so far: it has not ended within `wait`, or it waits for an approval."
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  "/v1/actions/{name}/runs":
    get:
      tags:
      - actions
      summary: List what became of a schedule's times
      operationId: list_runs
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: check-web
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_ScheduledRun"
              example:
                next: null
                items:
                - due_at: "2026-12-25T02:30:00.000000Z"
                  outcome: started
                  at: "2026-12-25T02:30:00.012000Z"
                  jid: "20261225023000004000"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/approvals:
    get:
      tags:
      - rollouts
      summary: List what waits for you
      operationId: list_approvals
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: The jobs that you could approve or confirm now, newest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_JobOutline"
              example:
                items: []
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/audit:
    get:
      tags:
      - administration
      summary: Read the audit trail
      description: "It takes the right `audit`. With `Accept: text/csv` it is a table of all records that pass the filters."
      operationId: read_audit
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: user
        in: query
        description: A name under any eauth, or `EAUTH:NAME`.
        required: false
        schema:
          type: string
      - name: what
        in: query
        description: Such as `login`, `call`, `refusal`, `approved` or `add key`.
        required: false
        schema:
          type: string
      - name: minion
        in: query
        description: Only the calls that were for this minion.
        required: false
        schema:
          type: string
      - name: jid
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Jid"
      - name: since
        in: query
        description: At this time or later.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: until
        in: query
        description: Before this time.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      responses:
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_AuditRecord"
              example:
                next: null
                items:
                - id: 00065b6f2a1c9d40c1d2e3f405162738
                  at: "2026-12-25T04:08:56.123456Z"
                  what: call
                  user: ann
                  eauth: oidc
                  from: "192.0.2.7"
                  subject: state.apply
                  jid: "20261225040856123456"
                  approved_by:
                  - oidc:bob
                  arg:
                  - web
                  kwarg: {}
                  asked_at: "2026-12-24T16:20:00.123456Z"
                  started_at: "2026-12-25T04:08:56.123456Z"
                  ended_at: "2026-12-25T04:09:11.204800Z"
                  status: succeeded
                  detail:
                    client: local
                    tgt: web*
                    tgt_type: glob
                    master: east
            text/csv:
              schema:
                type: string
              example: >-
                at,what,user,eauth,from,subject,jid,approved_by,detail,arg,kwarg,asked_at,started_at,ended_at,status,phase,result
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/changes:
    get:
      tags:
      - minions
      summary: List what has changed, newest first
      description: |-
        Each state that changed or failed in a job that you may see, and each grain that changed where you may run
        `grains.items`. With `Accept: text/csv` it is a table of all that pass the filters.
      operationId: list_changes
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: minion
        in: query
        description: A minion's id, or a glob.
        required: false
        schema:
          type: string
      - name: name
        in: query
        description: >-
          A state's name, such as a file's path, a file in a state's folder, or a grain's
          name; or a glob.
        required: false
        schema:
          type: string
      - name: sls
        in: query
        description: A state's SLS, or a glob.
        required: false
        schema:
          type: string
      - name: kind
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/ChangeKind"
      - name: outcome
        in: query
        description: Of a state.
        required: false
        schema:
          $ref: "#/components/schemas/ChangeOutcome"
      - name: since
        in: query
        description: At this time or later.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: until
        in: query
        description: Before this time.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: master
        in: query
        description: Only this master's minions.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      responses:
        "200":
          description: A page of large changes may be short, and still have a `next`.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ChangePage"
              example:
                next: null
                items:
                - kind: state
                  at: "2026-12-25T04:08:56.204800Z"
                  minion: web1
                  master: east
                  name: /etc/motd
                  id: motd
                  fun: file.managed
                  sls: base
                  outcome: changed
                  changes:
                    diff: New file
                  comment: File /etc/motd updated
                  jid: "20261225040856123456"
                  user: ann
            text/csv:
              schema:
                type: string
              example: at,minion,master,kind,name,id,fun,sls,outcome,changes,comment,jid,user,old,new
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/events:
    get:
      tags:
      - events
      summary: Follow events
      description: >-
        Each `data:` is `{tag, data, master}`. A `saltgate/stream/gap` event says that
        some may be missing.
      operationId: follow_events
      parameters:
      - name: tag
        in: query
        description: A glob; repeat it for several. Without one, every event.
        required: false
        schema:
          type: array
          items:
            type: string
      - name: master
        in: query
        description: Only the events of this master.
        required: false
        schema:
          type: string
      - name: Last-Event-ID
        in: header
        description: Go on after this event.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: The events that you may see.
          headers:
            Stream-Start-Id:
              schema:
                type: string
              description: The `Last-Event-ID` to resume with, until an event has come.
          content:
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    post:
      tags:
      - events
      summary: Fire an event
      description: |-
        It takes the permission `@events`. On a Salt master the event goes onto the master's own bus, so reactors see it.
        saltgate adds `_sender` to its data, with your `user` and `eauth`.
      operationId: fire_event
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/NewEvent"
        required: true
      responses:
        "202":
          description: It is on its way.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Fired"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  /v1/fleet:
    get:
      tags:
      - minions
      summary: Count minions
      operationId: count_minions
      parameters:
      - name: by
        in: query
        description: >-
          Count the minions by this grain, such as `os` or `os_info:id`. It takes the
          right to run `grains.items`.
        required: false
        schema:
          type: string
      - name: limit
        in: query
        description: The most groups.
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: tgt
        in: query
        description: Only the minions that a call with this target would go to.
        required: false
        schema:
          type: string
      - name: tgt_type
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/TargetType"
      - name: master
        in: query
        description: Only this master's minions.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      - name: presence
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Presence"
      - name: health
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/MinionHealth"
      - name: seen_before
        in: query
        description: Last heard before this time, or never.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: search
        in: query
        description: Any part of the id, in any letter case.
        required: false
        schema:
          type: string
      - name: grain
        in: query
        description: "With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them."
        required: false
        schema:
          type: string
      - name: value
        in: query
        required: false
        schema:
          type: string
      - name: state
        in: query
        description: The id of a state that failed or drifted in the last highstate.
        required: false
        schema:
          type: string
      - name: sls
        in: query
        description: The SLS of such a state.
        required: false
        schema:
          type: string
      - name: package
        in: query
        description: >-
          Only the minions that have this package, or one that matches a glob. It takes
          the right to run `pkg.list_pkgs`.
        required: false
        schema:
          type: string
      - name: below
        in: query
        description: >-
          Only the versions of the package that are lower than this, as dpkg or rpm
          orders them.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Those that you may reach, by presence, by health and by a grain.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FleetSummary"
              example:
                total: 3
                undecided: 0
                presence:
                  up: 2
                  down: 1
                  unknown: 0
                health:
                  in_sync: 1
                  drifted: 0
                  failed: 1
                  unknown: 1
                groups:
                - value: Debian-12
                  count: 2
                - value: Debian-11
                  count: 1
                total_groups: 2
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/fleet/states:
    get:
      tags:
      - minions
      summary: List the states that fail or drift
      operationId: list_failing_states
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: tgt
        in: query
        description: Only the minions that a call with this target would go to.
        required: false
        schema:
          type: string
      - name: tgt_type
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/TargetType"
      - name: master
        in: query
        description: Only this master's minions.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      - name: presence
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Presence"
      - name: health
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/MinionHealth"
      - name: seen_before
        in: query
        description: Last heard before this time, or never.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: search
        in: query
        description: Any part of the id, in any letter case.
        required: false
        schema:
          type: string
      - name: grain
        in: query
        description: "With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them."
        required: false
        schema:
          type: string
      - name: value
        in: query
        required: false
        schema:
          type: string
      - name: state
        in: query
        description: The id of a state that failed or drifted in the last highstate.
        required: false
        schema:
          type: string
      - name: sls
        in: query
        description: The SLS of such a state.
        required: false
        schema:
          type: string
      - name: package
        in: query
        description: >-
          Only the minions that have this package, or one that matches a glob. It takes
          the right to run `pkg.list_pkgs`.
        required: false
        schema:
          type: string
      - name: below
        in: query
        description: >-
          Only the versions of the package that are lower than this, as dpkg or rpm
          orders them.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: From each minion's last highstate, if you may see that job. Failures come first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/List_StateCount"
              example:
                items:
                - status: failed
                  sls: web
                  id: nginx
                  count: 1
                  minions:
                  - web1
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/jobs:
    get:
      tags:
      - jobs
      summary: List jobs, newest first
      description: |-
        It has those that you have approved or rejected too. With a glob, a `result`, `metadata`, `search` or `parent`, a page
        may be short, or even empty, and still have a `next`.
      operationId: list_jobs
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: status
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/JobStatus"
      - name: fun
        in: query
        description: A function's name, or a glob.
        required: false
        schema:
          type: string
      - name: minion
        in: query
        description: A minion that was expected, or that answered; or a glob.
        required: false
        schema:
          type: string
      - name: result
        in: query
        description: That minion's own result, where `status` is the whole job's.
        required: false
        schema:
          $ref: "#/components/schemas/ResultStatus"
      - name: user
        in: query
        required: false
        schema:
          type: string
      - name: client
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Client"
      - name: origin
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Origin"
      - name: master
        in: query
        description: Of this master, alone or among several.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      - name: since
        in: query
        description: Started at this time or later.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: until
        in: query
        description: Started before this time.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: metadata
        in: query
        description: "`KEY:VALUE`: its metadata has exactly that, such as `ticket:CHG-1042`."
        required: false
        schema:
          type: string
          maxLength: 1024
          pattern: ":"
      - name: search
        in: query
        description: Any part of an argument, in any letter case. A keyword reads `name=value`.
        required: false
        schema:
          type: string
          maxLength: 1024
          minLength: 1
      - name: parent
        in: query
        description: The jobs that this one has started, with its steps and the tries of its check.
        required: false
        schema:
          type: string
      - name: steps
        in: query
        description: >-
          With `true`, the list also has the steps of rollouts and the tries of their
          checks.
        required: false
        schema:
          type: boolean
      responses:
        "200":
          description: A page of the jobs that you may see.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_JobSummary"
              example:
                items:
                - jid: "20261225040856123456"
                  client: local
                  origin: api
                  master: east
                  user: admin
                  eauth: local
                  fun: test.ping
                  arg: []
                  kwarg: {}
                  tgt: "*"
                  tgt_type: glob
                  metadata: {}
                  status: failed
                  started_at: "2026-12-25T04:08:56.123456Z"
                  ended_at: "2026-12-25T04:09:11.204800Z"
                  counts:
                    total: 2
                    pending: 0
                    succeeded: 1
                    failed: 0
                    no_response: 1
                    cancelled: 0
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}":
    get:
      tags:
      - jobs
      summary: Look up a job
      operationId: get_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: wait
        in: query
        description: Wait this many seconds at most for the job to end.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: results
        in: query
        description: With `false`, the job comes without its `results`.
        required: false
        schema:
          type: boolean
      responses:
        "200":
          description: The job, ended or not.
          content:
            application/json:
              schema:
                anyOf:
                - $ref: "#/components/schemas/Job"
                - $ref: "#/components/schemas/JobOutline"
              example:
                jid: "20261225040856123456"
                client: local
                origin: api
                master: east
                user: admin
                eauth: local
                fun: test.ping
                arg: []
                kwarg: {}
                tgt: "*"
                tgt_type: glob
                metadata: {}
                status: failed
                started_at: "2026-12-25T04:08:56.123456Z"
                ended_at: "2026-12-25T04:09:11.204800Z"
                counts:
                  total: 2
                  pending: 0
                  succeeded: 1
                  failed: 0
                  no_response: 1
                  cancelled: 0
                results:
                  db1:
                    status: no_response
                    reason: The minion did not answer, so it may or may not have run the job.
                  web1:
                    status: succeeded
                    return: true
                    retcode: 0
                    ended_at: "2026-12-25T04:08:56.204800Z"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - jobs
      summary: Remove a job for good
      description: |-
        It takes the right `admin`, and the job must have ended. Its arguments, returns, events and changes go, with the jobs
        that it started, the look-ups and listings that have it, and what a stack took from it. The audit trail keeps who ran
        which function where, and how that ended.
      operationId: purge_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: It is gone.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Purge"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/approve":
    post:
      tags:
      - rollouts
      summary: Approve a job
      description: |-
        It takes the right `approve` and the right to make the call, and you may not be its requester. Where no rule asks
        for an approval, the requester confirms their own preview in this way.
      operationId: approve_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: "#/components/schemas/Decision"
              - type: "null"
            example:
              comment: as agreed
      responses:
        "200":
          description: The job, which starts once it has all of its approvals.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/cancel":
    post:
      tags:
      - jobs
      summary: Stop a job where it runs
      description: |-
        A job that has ended stays as it is. For someone else's job you need `saltutil.kill_job` on its minions, or the
        right to run its runner.
      operationId: cancel_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: The job, which has ended.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  "/v1/jobs/{jid}/events":
    get:
      tags:
      - jobs
      summary: A job's events
      description: "With `Accept: text/event-stream`, a stream from the job's first event, or from `Last-Event-ID`, to its end."
      operationId: job_events
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Event"
              example:
                next: null
                items:
                - id: 00065b6f2a1c9d40c1d2e3f405162738
                  tag: salt/job/20261225040856123456/ret/web1
                  data:
                    id: web1
                    return: true
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/pause":
    post:
      tags:
      - rollouts
      summary: Pause a rollout
      description: >-
        No further minion starts, and those at work finish. It takes what a cancel
        takes.
      operationId: pause_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: The job, paused.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/plan":
    get:
      tags:
      - rollouts
      summary: What a preview would change
      description: Minions with equal plans are one item, and the largest comes first.
      operationId: get_plan
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      responses:
        "200":
          description: A page of the plans.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_PlanGroup"
              example:
                next: null
                items:
                - count: 2
                  minions:
                  - web1
                  - web2
                  jid: "20261225040856123456"
                  states:
                  - id: motd
                    fun: file.managed
                    name: /etc/motd
                    sls: base
                    outcome: would_change
                    comment: The file /etc/motd is set to be changed
                    warnings: []
                    changes:
                      diff: |
                        -old
                        +new
                    milliseconds: 12.5
                    runs: {}
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/reject":
    post:
      tags:
      - rollouts
      summary: Reject a job
      description: Whoever could approve it may, and so may its requester.
      operationId: reject_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: "#/components/schemas/Decision"
              - type: "null"
            example:
              comment: as agreed
      responses:
        "200":
          description: The job, cancelled.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  "/v1/jobs/{jid}/results":
    get:
      tags:
      - jobs
      summary: List a job's results
      operationId: list_results
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: status
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/ResultStatus"
      - name: minion
        in: query
        description: A result's name, or a glob.
        required: false
        schema:
          type: string
          maxLength: 1024
      - name: states
        in: query
        description: Gives the return of a state run as `parts`, in the place of `return`.
        required: false
        schema:
          type: boolean
      - name: unchanged
        in: query
        description: >-
          With `false`, a state run comes without the states that succeeded with no
          change and no warning.
        required: false
        schema:
          type: boolean
      responses:
        "200":
          description: A page of them, by minion.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_NamedResult"
              example:
                next: null
                items:
                - minion: web1
                  status: succeeded
                  return: true
                  retcode: 0
                  ended_at: "2026-12-25T04:08:56.204800Z"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/resume":
    post:
      tags:
      - rollouts
      summary: Resume a rollout
      description: For someone else's you need the right to make its call.
      operationId: resume_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: The job, going on.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/retry":
    post:
      tags:
      - rollouts
      summary: Retry a job where it did not succeed
      description: |-
        It leaves out the minions where an earlier retry has succeeded. The new job is your own, and goes by your rights and
        the present rules.
      operationId: retry_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      responses:
        "202":
          description: The new job as it started.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  "/v1/jobs/{jid}/rollback":
    post:
      tags:
      - rollouts
      summary: Roll a job back
      description: |-
        It runs the job's `rollback` on each minion that it or a retry was sent to, latest first, with the same steps and
        check. The new job is your own, and goes by your rights and the present rules.
      operationId: roll_back_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      responses:
        "202":
          description: The new job as it started.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  "/v1/jobs/{jid}/rollout":
    get:
      tags:
      - rollouts
      summary: A rollout's waves and budget
      operationId: get_rollout
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: Where each minion is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Rollout"
              example:
                total: 3
                failures: 0
                max_failures: 0
                may_approve: false
                groups:
                - wave: 1
                  stage: checking
                  count: 1
                  minions:
                  - web1
                - wave: null
                  stage: waiting
                  count: 2
                  minions:
                  - web2
                  - web3
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/jobs/{jid}/take-over":
    post:
      tags:
      - rollouts
      summary: Have a rollout go on by your rights
      description: >-
        For one whose requester is gone. It takes the right `admin`, and the right to
        make its call.
      operationId: take_over_job
      parameters:
      - name: jid
        in: path
        required: true
        schema:
          $ref: "#/components/schemas/Jid"
      responses:
        "200":
          description: The job, which stays its requester's.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/keys:
    get:
      tags:
      - administration
      summary: List the API keys
      operationId: list_api_keys
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Account"
              example:
                items:
                - name: ci
                  perms:
                  - web*:
                    - state.apply
                  created_at: "2026-12-25T04:08:56.120000Z"
                  created_by:
                    eauth: local
                    name: admin
                  expires_at: null
                  last_used_at: null
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    post:
      tags:
      - administration
      summary: Add an API key
      operationId: add_api_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/NewKey"
        required: true
      responses:
        "201":
          description: "Keep its `token` now: it cannot be shown again."
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/keys/{name}":
    get:
      tags:
      - administration
      summary: Look up an API key
      operationId: get_api_key
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      responses:
        "200":
          description: The account.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - administration
      summary: Remove an API key
      operationId: remove_api_key
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      - name: force
        in: query
        description: Do it even if no local user or key is then left with the right `admin`.
        required: false
        schema:
          type: boolean
      responses:
        "204":
          description: It works no more, on any replica.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    patch:
      tags:
      - administration
      summary: Change an API key
      description: A field that is left out stays as it is.
      operationId: change_api_key
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      - name: force
        in: query
        description: Do it even if no local user or key is then left with the right `admin`.
        required: false
        schema:
          type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/KeyChange"
        required: true
      responses:
        "200":
          description: It holds on every replica.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/keys/{name}/rotate":
    post:
      tags:
      - administration
      summary: Rotate an API key
      description: >-
        The same account gets a new token, and keeps its permissions, its expiry, its
        jobs and its stacks.
      operationId: rotate_api_key
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: "#/components/schemas/Rotation"
              - type: "null"
            example:
              overlap: 1h
      responses:
        "200":
          description: "Keep its `token` now: it cannot be shown again."
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/local:
    post:
      tags:
      - calls
      summary: Run a function on minions, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_local
      parameters:
      - name: wait
        in: query
        description: As the body's `wait`, where that is not given.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/LocalCall"
            example:
              tgt: "*"
              fun: test.ping
        required: true
      responses:
        "200":
          description: The finished job, whether it succeeded or not; or its events.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "202":
          description: "The job so far: it has not ended within `wait`, or it waits for an approval."
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/local/async:
    post:
      tags:
      - calls
      summary: Start a function on minions
      operationId: start_local
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/LocalCall"
            example:
              tgt: "*"
              fun: test.ping
        required: true
      responses:
        "202":
          description: The job as it started. It is stored.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/login:
    post:
      tags:
      - session
      summary: Log in
      operationId: login
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Credentials"
        required: true
      responses:
        "200":
          description: A token, which outlasts a restart and works on every replica.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Login"
              example:
                token: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
                user: admin
                eauth: local
                default_master: east
                perms:
                - .*
                is_admin: false
                rights: []
                may_call: true
                expires_at: "2026-12-25T16:08:56.000000Z"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
      security: []
  /v1/logout:
    post:
      tags:
      - session
      summary: Revoke the token
      operationId: logout
      responses:
        "204":
          description: The token works no more, on any replica within a second.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/masters:
    get:
      tags:
      - minions
      summary: List masters
      operationId: list_masters
      responses:
        "200":
          description: Those on which you have any permission, by name. Each is asked how it is now.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/List_Master"
              example:
                items:
                - name: east
                  status: up
                  salt_version: "3008.4"
                  replicas: 2
                  minions: 312
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/masters/{name}":
    delete:
      tags:
      - minions
      summary: Forget a master that is gone for good
      description: >-
        Until then it fails its part of each call to `*`. Its jobs stay. It takes the
        right to run `key.delete` there.
      operationId: forget_master
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: west
      responses:
        "204":
          description: It is listed no more.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/me:
    get:
      tags:
      - session
      summary: Describe the token's holder
      operationId: me
      responses:
        "200":
          description: Who you are.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Identity"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/me/password:
    post:
      tags:
      - session
      summary: Change your own password
      description: For a local user. It ends all of your sessions, and opens a new one.
      operationId: change_own_password
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/PasswordChange"
        required: true
      responses:
        "200":
          description: The new session.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Login"
              example:
                token: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
                user: admin
                eauth: local
                default_master: east
                perms:
                - .*
                is_admin: false
                rights: []
                may_call: true
                expires_at: "2026-12-25T16:08:56.000000Z"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/minions:
    get:
      tags:
      - minions
      summary: List minions
      description: "No minion is asked. With `Accept: text/csv` it gives all that pass the filter, as a table."
      operationId: list_minions
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: fun
        in: query
        description: Show each minion's last job of this function, or of each that matches a glob.
        required: false
        schema:
          type: string
      - name: grains
        in: query
        description: Show these grains, joined by commas. It takes the right to run `grains.items`.
        required: false
        schema:
          type: string
      - name: tgt
        in: query
        description: Only the minions that a call with this target would go to.
        required: false
        schema:
          type: string
      - name: tgt_type
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/TargetType"
      - name: master
        in: query
        description: Only this master's minions.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      - name: presence
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Presence"
      - name: health
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/MinionHealth"
      - name: seen_before
        in: query
        description: Last heard before this time, or never.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: search
        in: query
        description: Any part of the id, in any letter case.
        required: false
        schema:
          type: string
      - name: grain
        in: query
        description: "With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them."
        required: false
        schema:
          type: string
      - name: value
        in: query
        required: false
        schema:
          type: string
      - name: state
        in: query
        description: The id of a state that failed or drifted in the last highstate.
        required: false
        schema:
          type: string
      - name: sls
        in: query
        description: The SLS of such a state.
        required: false
        schema:
          type: string
      - name: package
        in: query
        description: >-
          Only the minions that have this package, or one that matches a glob. It takes
          the right to run `pkg.list_pkgs`.
        required: false
        schema:
          type: string
      - name: below
        in: query
        description: >-
          Only the versions of the package that are lower than this, as dpkg or rpm
          orders them.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Those that are accepted or have returned, by id.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/MinionPage"
              example:
                items:
                - id: web1
                  master: east
                  accepted: true
                  last_seen: "2026-12-25T04:08:56.204800Z"
                  last_heard: "2026-12-25T04:08:56.204800Z"
                  presence: up
                  presence_since: "2026-12-25T04:08:56.204800Z"
                  health: in_sync
                  grains:
                    os: Debian
                  last_state_run:
                    jid: "20261225040856123456"
                    ended_at: "2026-12-25T04:08:56.204800Z"
                    test: false
                    changed: 2
                    failed: 0
                  last_jobs:
                    state.apply:
                      jid: "20261225040856123456"
                      status: succeeded
                      ended_at: "2026-12-25T04:08:56.204800Z"
                next: null
                total: 1
                undecided: 0
            text/csv:
              schema:
                type: string
              example: |
                id,master,accepted,presence,presence_since,last_heard,last_seen,health
                web1,east,true,unknown,,,,unknown
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/minions/{id}":
    get:
      tags:
      - minions
      summary: Look up a minion
      operationId: get_minion
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
        example: web1
      - name: master
        in: query
        description: The minion of this master, where several have its id.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      responses:
        "200":
          description: The minion, with its grains and its last job for each function.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Minion"
              example:
                id: web1
                master: east
                accepted: true
                last_seen: "2026-12-25T04:08:56.204800Z"
                last_heard: "2026-12-25T04:08:56.204800Z"
                presence: up
                presence_since: "2026-12-25T04:08:56.204800Z"
                health: in_sync
                grains:
                  os: Debian
                last_state_run:
                  jid: "20261225040856123456"
                  ended_at: "2026-12-25T04:08:56.204800Z"
                  test: false
                  changed: 2
                  failed: 0
                last_jobs:
                  state.apply:
                    jid: "20261225040856123456"
                    status: succeeded
                    ended_at: "2026-12-25T04:08:56.204800Z"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/packages:
    get:
      tags:
      - minions
      summary: Count minions by package and version
      description: >-
        No minion is asked, so those that are down count too. It takes the right to run
        `pkg.list_pkgs` on them.
      operationId: list_packages
      parameters:
      - name: name
        in: query
        description: "A package's name, or a glob: all unless it is given."
        required: false
        schema:
          type: string
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: tgt
        in: query
        description: Only the minions that a call with this target would go to.
        required: false
        schema:
          type: string
      - name: tgt_type
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/TargetType"
      - name: master
        in: query
        description: Only this master's minions.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      - name: presence
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/Presence"
      - name: health
        in: query
        required: false
        schema:
          $ref: "#/components/schemas/MinionHealth"
      - name: seen_before
        in: query
        description: Last heard before this time, or never.
        required: false
        schema:
          $ref: "#/components/schemas/Timestamp"
      - name: search
        in: query
        description: Any part of the id, in any letter case.
        required: false
        schema:
          type: string
      - name: grain
        in: query
        description: "With `value`: only the minions whose grain has exactly that value, as `/v1/fleet` groups them."
        required: false
        schema:
          type: string
      - name: value
        in: query
        required: false
        schema:
          type: string
      - name: state
        in: query
        description: The id of a state that failed or drifted in the last highstate.
        required: false
        schema:
          type: string
      - name: sls
        in: query
        description: The SLS of such a state.
        required: false
        schema:
          type: string
      - name: package
        in: query
        description: >-
          Only the minions that have this package, or one that matches a glob. It takes
          the right to run `pkg.list_pkgs`.
        required: false
        schema:
          type: string
      - name: below
        in: query
        description: >-
          Only the versions of the package that are lower than this, as dpkg or rpm
          orders them.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: By name, and from the lowest version.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PackagePage"
              example:
                items:
                - name: openssl
                  version: 3.0.11-1~deb12u2
                  count: 1
                  minions:
                  - web1
                next: null
                unknown: 0
                oldest_list: "2026-12-25T04:08:56.204800Z"
                higher_epoch: 0
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/permissions/check:
    post:
      tags:
      - administration
      summary: Check permissions, and try a call against them
      description: Nothing runs, and nothing is saved. It takes the right `admin`.
      operationId: check_permissions
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/PermissionQuestion"
        required: true
      responses:
        "200":
          description: What is wrong with them, and what they would allow.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/PermissionAnswer"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  /v1/restore:
    get:
      tags:
      - administration
      summary: Whether the database has gone back, and what is held
      operationId: get_restore
      responses:
        "200":
          description: How things stand.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Restore"
              example:
                went_back_to: "2026-12-25T04:08:56.204800Z"
                held:
                - kind: schedule
                  name: nightly
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/restore/resume:
    post:
      tags:
      - administration
      summary: Resume the work that is held after a restore
      description: >-
        It takes the right `admin`. First cancel what has run, or was called off, since
        the backup.
      operationId: resume_work
      responses:
        "204":
          description: All of it goes on.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/returns:
    post:
      tags:
      - jobs
      summary: Post a return from outside
      description: It takes the permission `@returns`.
      operationId: post_return
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/PostedLoad"
        required: true
      responses:
        "201":
          description: It is stored, unless it said `nocache`.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Posted"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/rules:
    get:
      tags:
      - rules
      summary: Read the rules
      operationId: get_rules
      responses:
        "200":
          description: The document, as it was last put. Anyone who is logged in may read it.
          headers:
            ETag:
              schema:
                type: string
              description: Its revision, in quotes.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RulesDocument"
              example:
                rules:
                - name: no-wide-shell
                  when:
                    fun: cmd.*
                    more_than: 50
                  then: deny
            application/yaml:
              schema:
                $ref: "#/components/schemas/RulesDocument"
              example:
                rules:
                - name: no-wide-shell
                  when:
                    fun: cmd.*
                    more_than: 50
                  then: deny
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    put:
      tags:
      - rules
      summary: Replace the rules
      description: >-
        It takes the right `admin`. A document with a mistake is refused whole, with
        each one in `errors`.
      operationId: replace_rules
      parameters:
      - name: If-Match
        in: header
        description: The `ETag` that you read. If the rules have changed since, nothing is done.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/RulesDocument"
        required: true
      responses:
        "200":
          description: They hold on this replica now, and on all within a second.
          headers:
            ETag:
              schema:
                type: string
              description: The new revision, in quotes.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RulesDocument"
              example:
                rules:
                - name: no-wide-shell
                  when:
                    fun: cmd.*
                    more_than: 50
                  then: deny
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "412":
          $ref: "#/components/responses/Error412"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/rules/places:
    get:
      tags:
      - rules
      summary: Who holds the places of the rules, and who waits
      description: A minion that you may not know of has no name here.
      operationId: get_places
      responses:
        "200":
          description: The pools that are in use, the exclusive holds, and the drained minions.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Places"
              example:
                held: []
                drained: []
                pools:
                - rule: one-of-each-pair
                  pool: orders
                  size: 2
                  max_unavailable: 1
                  unavailable:
                  - minion: db1
                    master: east
                    state: at_work
                    jid: "20261225040856123456"
                    user: pam:ann
                  waiting:
                  - jid: "20261225040901123456"
                    user: key:ci
                    since: "2026-12-25T04:09:01.204800Z"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/rules/places/free:
    post:
      tags:
      - rules
      summary: Free a place
      description: |-
        It takes the right `admin`. It removes a minion's mark as drained, its place under `max_unavailable`, and its hold
        under `exclusive`. It stops no job, and runs no step.
      operationId: free_places
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/FreePlaces"
        required: true
      responses:
        "200":
          description: They are free.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FreedPlaces"
              example:
                freed: 1
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runner:
    post:
      tags:
      - calls
      summary: Run a runner on the master, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_runner
      parameters:
      - name: wait
        in: query
        description: As the body's `wait`, where that is not given.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MasterCall"
            example:
              fun: manage.up
        required: true
      responses:
        "200":
          description: The finished job, whether it succeeded or not; or its events.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "202":
          description: "The job so far: it has not ended within `wait`, or it waits for an approval."
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/runner/async:
    post:
      tags:
      - calls
      summary: Start a runner on the master
      operationId: start_runner
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MasterCall"
            example:
              fun: manage.up
        required: true
      responses:
        "202":
          description: The job as it started. It is stored.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/running:
    get:
      tags:
      - minions
      summary: Ask the minions what they run now
      operationId: list_running
      parameters:
      - name: tgt
        in: query
        description: "A glob of the minions to ask: all unless it is given."
        required: false
        schema:
          type: string
      - name: master
        in: query
        description: "Whose minions: your own master's, or else that of the replica which takes the request, unless it is given."
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      responses:
        "200":
          description: One item for each process of a job that you may see.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/List_Process"
              example:
                items:
                - minion: web1
                  jid: null
                  pid: 4242
                  fun: state.apply
                  arg: []
                  user: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
  /v1/sessions/end:
    post:
      tags:
      - administration
      summary: End a user's sessions
      description: >-
        Of any eauth. Their rollouts and stacks start nothing further. They can log in
        again.
      operationId: end_sessions
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SessionsOf"
        required: true
      responses:
        "204":
          description: No token that they have works any more, on any replica.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/ssh:
    post:
      tags:
      - calls
      summary: Run a function on the hosts of a roster, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_ssh
      parameters:
      - name: wait
        in: query
        description: As the body's `wait`, where that is not given.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SshCall"
            example:
              tgt: "*"
              fun: test.ping
        required: true
      responses:
        "200":
          description: The finished job, whether it succeeded or not; or its events.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "202":
          description: "The job so far: it has not ended within `wait`, or it waits for an approval."
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/ssh/async:
    post:
      tags:
      - calls
      summary: Start a function on the hosts of a roster
      operationId: start_ssh
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SshCall"
            example:
              tgt: "*"
              fun: test.ping
        required: true
      responses:
        "202":
          description: The job as it started. It is stored.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/sso:
    get:
      tags:
      - session
      summary: Tell whether there is single sign-on
      operationId: sign_on_provider
      responses:
        "200":
          description: Where.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/SignOnProvider"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /v1/sso/begin:
    post:
      tags:
      - session
      summary: Begin a sign-on
      operationId: begin_sign_on
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SignOnRequest"
        required: true
      responses:
        "200":
          description: Where to go.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/SignOnInvitation"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /v1/sso/finish:
    post:
      tags:
      - session
      summary: Finish a sign-on
      operationId: finish_sign_on
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/SignOnResult"
        required: true
      responses:
        "200":
          description: A token, as from `/v1/login`.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Login"
              example:
                token: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
                user: admin
                eauth: local
                default_master: east
                perms:
                - .*
                is_admin: false
                rights: []
                may_call: true
                expires_at: "2026-12-25T16:08:56.000000Z"
        "202":
          description: The person has not signed on yet.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/SignOnPending"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
      security: []
  /v1/stacks:
    get:
      tags:
      - stacks
      summary: List stacks, newest first
      operationId: list_stacks
      parameters:
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      - name: master
        in: query
        description: Only this master's stacks.
        required: false
        schema:
          $ref: "#/components/schemas/MasterName"
      responses:
        "200":
          description: A page of the stacks that you may see, but for those that are deleted.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_StackSummary"
              example:
                items:
                - id: 00065b6f2a1c9d40
                  name: shop
                  status: CREATE_COMPLETE
                  user: admin
                  eauth: local
                  master: east
                  created_at: "2026-12-25T04:08:56.120000Z"
                  updated_at: "2026-12-25T04:08:56.310000Z"
                  parameters:
                    greeting: hi
                  outputs:
                    said:
                      web1: hi
                  counts:
                    CREATE_COMPLETE: 1
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    post:
      tags:
      - stacks
      summary: Create a stack
      description: >-
        It is checked whole, stored, and built in the background. A 422 lists every
        problem in `errors`.
      operationId: create_stack
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/StackRequest"
          application/yaml:
            schema:
              $ref: "#/components/schemas/StackRequest"
        required: true
      responses:
        "202":
          description: The stack as it starts.
          headers:
            Location:
              schema:
                type: string
              description: Where the stack is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/stacks/validate:
    post:
      tags:
      - stacks
      summary: Check a stack, and run nothing
      operationId: validate_stack
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/StackRequest"
          application/yaml:
            schema:
              $ref: "#/components/schemas/StackRequest"
        required: true
      responses:
        "200":
          description: It is valid, and you may make its calls.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/StackOrder"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/stacks/{name}":
    get:
      tags:
      - stacks
      summary: Look up a stack
      description: A deleted one can be read for 30 days, or until its name is used again.
      operationId: get_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: wait
        in: query
        description: Wait this many seconds at most for the end of a create, an update or a delete.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: id
        in: query
        description: >-
          The stack's `id`. If another stack has taken the name since, the answer is 409
          and nothing is done.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: The stack, in progress or not.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    put:
      tags:
      - stacks
      summary: Update a stack
      description: >-
        In the background. What has not changed runs nothing. Only the stack's owner
        may, and not while it is in progress.
      operationId: update_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: preview
        in: query
        description: Tell what it would do, and run nothing.
        required: false
        schema:
          type: boolean
      - name: id
        in: query
        description: >-
          The stack's `id`. If another stack has taken the name since, the answer is 409
          and nothing is done.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/StackRequest"
          application/yaml:
            schema:
              $ref: "#/components/schemas/StackRequest"
        required: true
      responses:
        "200":
          description: "With `preview`: what it would do."
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/StackPreview"
        "202":
          description: The stack as its update starts.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - stacks
      summary: Delete a stack
      description: |-
        In the background, in reverse order. A create or an update that is in progress is stopped first. For someone else's stack you
        need the right to make all of its calls.
      operationId: delete_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: force
        in: query
        description: Run no delete, and leave the resources as they are. It takes the right `admin`.
        required: false
        schema:
          type: boolean
      - name: id
        in: query
        description: >-
          The stack's `id`. If another stack has taken the name since, the answer is 409
          and nothing is done.
        required: false
        schema:
          type: string
      responses:
        "202":
          description: The stack as its delete starts.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/stacks/{name}/events":
    get:
      tags:
      - stacks
      summary: A stack's events
      description: |-
        With `Accept: text/event-stream`, a stream from its first event, or from `Last-Event-ID`, until it is no longer in
        progress. An event's data is `{stack, resource?, status, reason?, jid?}`.
      operationId: stack_events
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Event"
              example:
                next: null
                items:
                - id: 00065b6f2a1c9d40c1d2e3f405162738
                  tag: salt/job/20261225040856123456/ret/web1
                  data:
                    id: web1
                    return: true
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "saltgate/stack/shop", "data": {"stack":"shop","status":"CREATE_COMPLETE"}}

        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/stacks/{name}/retry":
    post:
      tags:
      - stacks
      summary: Go on from what failed
      description: >-
        What is complete is left alone. For someone else's stack you need the right to
        make all of its calls.
      operationId: retry_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: id
        in: query
        description: >-
          The stack's `id`. If another stack has taken the name since, the answer is 409
          and nothing is done.
        required: false
        schema:
          type: string
      responses:
        "202":
          description: The stack as it starts again.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/stacks/{name}/take-over":
    post:
      tags:
      - stacks
      summary: Give a stack a new owner
      description: It takes the right `admin`. The stack's calls then run as the new owner.
      operationId: take_over_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
      - name: id
        in: query
        description: >-
          The stack's `id`. If another stack has taken the name since, the answer is 409
          and nothing is done.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              oneOf:
              - $ref: "#/components/schemas/StackHandover"
              - type: "null"
            example:
              to: key:ci
      responses:
        "200":
          description: The stack, with its new owner.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Stack"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/users:
    get:
      tags:
      - administration
      summary: List the local users
      operationId: list_users
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Account"
              example:
                items:
                - name: ci
                  perms:
                  - web*:
                    - state.apply
                  created_at: "2026-12-25T04:08:56.120000Z"
                  created_by:
                    eauth: local
                    name: admin
                  expires_at: null
                  last_used_at: null
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    post:
      tags:
      - administration
      summary: Add a local user
      operationId: add_user
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/NewUser"
        required: true
      responses:
        "201":
          description: They can log in.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/users/{name}":
    get:
      tags:
      - administration
      summary: Look up a local user
      operationId: get_user
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      responses:
        "200":
          description: The account.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - administration
      summary: Remove a local user
      operationId: remove_user
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      - name: force
        in: query
        description: Do it even if no local user or key is then left with the right `admin`.
        required: false
        schema:
          type: boolean
      responses:
        "204":
          description: It works no more, on any replica.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    patch:
      tags:
      - administration
      summary: Change a local user
      description: A field that is left out stays as it is.
      operationId: change_user
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: ci
      - name: force
        in: query
        description: Do it even if no local user or key is then left with the right `admin`.
        required: false
        schema:
          type: boolean
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/UserChange"
        required: true
      responses:
        "200":
          description: It holds on every replica.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Account"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/webhooks:
    get:
      tags:
      - webhooks
      summary: List the webhooks
      operationId: list_webhooks
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Webhook"
              example:
                items:
                - name: failures
                  url: https://chat.example.com/…
                  tags:
                  - saltgate/job/*/end
                  match:
                    status: failed
                  format: text
                  user: admin
                  eauth: local
                  saved_at: "2026-12-25T04:08:56.120000Z"
                  pending: 0
                  dropped: 0
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/webhooks/{name}":
    get:
      tags:
      - webhooks
      summary: Look up a webhook
      operationId: get_webhook
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: failures
      responses:
        "200":
          description: The webhook.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Webhook"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    put:
      tags:
      - webhooks
      summary: Make or replace a webhook
      description: One that exists keeps its secret and its backlog, and is turned on.
      operationId: save_webhook
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: failures
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/WebhookRequest"
        required: true
      responses:
        "200":
          description: It was replaced.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Webhook"
        "201":
          description: It is new. Keep its `secret` now.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Webhook"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      tags:
      - webhooks
      summary: Remove a webhook
      operationId: remove_webhook
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: failures
      responses:
        "204":
          description: It is gone, and so is its backlog.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/webhooks/{name}/deliveries":
    get:
      tags:
      - webhooks
      summary: List a webhook's deliveries
      operationId: list_deliveries
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: failures
      - name: limit
        in: query
        required: false
        schema:
          type: integer
          format: int32
          description: "The most items on a page: 100 unless it is given."
          maximum: 1000
          minimum: 1
      - name: cursor
        in: query
        description: The `next` of the page before.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: Newest first, each with its attempts.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Page_Delivery"
              example:
                items: []
                next: null
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/v1/webhooks/{name}/test":
    post:
      tags:
      - webhooks
      summary: Send a trial
      description: It is sent at once, and only once. If it arrives, the backlog is tried now too.
      operationId: test_webhook
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: failures
      responses:
        "200":
          description: How it went.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Attempt"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/wheel:
    post:
      tags:
      - calls
      summary: Run a wheel function on the master, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_wheel
      parameters:
      - name: wait
        in: query
        description: As the body's `wait`, where that is not given.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MasterCall"
            example:
              fun: key.list_all
        required: true
      responses:
        "200":
          description: The finished job, whether it succeeded or not; or its events.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
            text/event-stream:
              schema:
                type: string
              example: |+
                id: 00065b6f2a1c9d40c1d2e3f405162738
                data: {"tag": "salt/job/20261225040856123456/ret/web1", "data": {"id":"web1","return":true}}

        "202":
          description: "The job so far: it has not ended within `wait`, or it waits for an approval."
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /v1/wheel/async:
    post:
      tags:
      - calls
      summary: Start a wheel function on the master
      operationId: start_wheel
      parameters:
      - name: Idempotency-Key
        in: header
        description: >-
          A repeat with this key, for a day and on any replica, gets the first request's
          job and runs nothing.
        required: false
        schema:
          type: string
          maxLength: 255
          minLength: 1
          pattern: ^[ -~]+$
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MasterCall"
            example:
              fun: key.list_all
        required: true
      responses:
        "202":
          description: The job as it started. It is stored.
          headers:
            Location:
              schema:
                type: string
              description: Where the job is.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Job"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "408":
          $ref: "#/components/responses/Error408"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "415":
          $ref: "#/components/responses/Error415"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
        "504":
          $ref: "#/components/responses/Error504"
        "507":
          $ref: "#/components/responses/Error507"
  /ws:
    get:
      tags:
      - salt-api
      summary: Follow events over a WebSocket
      description: "Send `websocket client ready`. Each event is then a text message: `data: ` and `{tag, data}`."
      operationId: salt_api_websocket
      responses:
        "101":
          description: The WebSocket is open.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
  "/ws/{token}":
    get:
      tags:
      - salt-api
      summary: Follow events over a WebSocket, with the token in the path
      operationId: salt_api_websocket_with_token
      parameters:
      - name: token
        in: path
        required: true
        schema:
          type: string
        example: eyJhbGciOiJIUzI1NiJ9.e30.c2ln
      responses:
        "101":
          description: The WebSocket is open, and works as at `/ws`.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "406":
          description: The body's type or the `Accept` header is none that salt-api takes.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/Problem"
        "429":
          $ref: "#/components/responses/Error429"
        "503":
          $ref: "#/components/responses/Error503"
components:
  schemas:
    Account:
      type: object
      required:
      - name
      - perms
      - created_at
      - created_by
      - expires_at
      - last_used_at
      properties:
        name:
          type: string
        perms:
          type: array
          items: {}
          description: In the grammar of Salt's `external_auth`.
        created_at:
          $ref: "#/components/schemas/Timestamp"
        created_by:
          oneOf:
          - $ref: "#/components/schemas/User"
            description: "`null` where that was not recorded."
          - type: "null"
        expires_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "`null` for never."
          - type: "null"
        last_used_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: It may be ten seconds behind.
          - type: "null"
        overlap_until:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "Of a key that was rotated: until when its token before still works."
          - type: "null"
        belongings:
          oneOf:
          - $ref: "#/components/schemas/Belongings"
            description: What it owns or has saved. Only the reply that looks one account up has it.
          - type: "null"
        token:
          type:
          - string
          - "null"
          description: The key itself. Only the reply that makes or rotates it has it.
      examples:
      - name: ci
        perms:
        - web*:
          - state.apply
        created_at: "2026-12-25T04:08:56.120000Z"
        created_by:
          eauth: local
          name: admin
        expires_at: null
        last_used_at: null
    Action:
      type: object
      required:
      - name
      - parameters
      - call
      - user
      - eauth
      - master
      - saved_at
      - may_run
      properties:
        name:
          type: string
        description:
          type:
          - string
          - "null"
        parameters:
          type: object
          description: With the values of hidden ones masked.
          additionalProperties: {}
          propertyNames:
            type: string
        call:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        schedule:
          oneOf:
          - $ref: "#/components/schemas/Schedule"
          - type: "null"
        next_runs:
          type:
          - array
          - "null"
          items:
            $ref: "#/components/schemas/Timestamp"
          description: "With a schedule: its next five times. Empty while it is paused."
        last_run:
          oneOf:
          - $ref: "#/components/schemas/ScheduledRun"
          - type: "null"
        user:
          type: string
          description: Who saved it last. It keeps the rights that they had then.
        eauth:
          type: string
        master:
          $ref: "#/components/schemas/MasterName"
          description: Where it runs, unless its call names a master.
        saved_at:
          $ref: "#/components/schemas/Timestamp"
        may_run:
          type: boolean
          description: Whether you have `run.NAME`.
      examples:
      - name: check-web
        user: admin
        eauth: local
        master: east
        saved_at: "2026-12-25T04:08:56.120000Z"
        may_run: true
        description: Check a web server
        parameters:
          host:
            pattern: web[0-9]+
        call:
          tgt:
            get_param: host
          fun: test.ping
    ActionRequest:
      type: object
      required:
      - call
      properties:
        description:
          type:
          - string
          - "null"
        parameters:
          type:
          - object
          - "null"
          description: "By name, as a stack's: `type`, `default`, `allowed_values`, `pattern`, `min`, `max`, `hidden`, `description`."
          additionalProperties: {}
          propertyNames:
            type: string
        call:
          type: object
          description: As a stack's step, with `get_param`, `list_join` and the fields of a rollout.
          additionalProperties: {}
          propertyNames:
            type: string
        schedule:
          oneOf:
          - $ref: "#/components/schemas/Schedule"
          - type: "null"
      examples:
      - description: Check a web server
        parameters:
          host:
            pattern: web[0-9]+
        call:
          tgt:
            get_param: host
          fun: test.ping
    ActionRun:
      type: object
      properties:
        parameters:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        wait:
          oneOf:
          - $ref: "#/components/schemas/Seconds"
            description: "How long to wait for the job's end: 60 unless it is given."
          - type: "null"
      additionalProperties: false
    After:
      type: string
      description: What must have happened on a minion before its check counts.
      enum:
      - job
      - restart
      - reboot
    Approvals:
      type: object
      required:
      - needed
      - rule
      properties:
        needed:
          type: integer
          minimum: 0
        rule:
          type: string
    Attempt:
      type: object
      required:
      - at
      - delivered
      - status
      - answer
      - seconds
      properties:
        at:
          $ref: "#/components/schemas/Timestamp"
        delivered:
          type: boolean
        status:
          type:
          - integer
          - "null"
          format: int32
          description: The receiver's HTTP status. `null` if there was no answer.
          minimum: 0
        answer:
          type: string
          description: The start of the receiver's answer, or why there was none.
        seconds:
          type: number
          format: double
      examples:
      - at: "2026-12-25T04:08:56.123456Z"
        delivered: true
        status: 200
        answer: ok
        seconds: 0.084
    AuditCall:
      type: object
      description: What the record of a call adds.
      properties:
        arg:
          type: array
          items: {}
          description: >-
            As its job shows them, without secrets. Both are absent once the job has been
            purged.
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        arguments_cut:
          type: boolean
          description: Those were over 16 KiB, and are shortened.
        asked_at:
          $ref: "#/components/schemas/Timestamp"
          description: When it was asked for, if it has started after a wait.
        started_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "`null` if it still waits, or has never run."
          - type: "null"
        ended_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
          - type: "null"
        status:
          oneOf:
          - $ref: "#/components/schemas/JobStatus"
            description: "`null` where that is not known: its job had expired before saltgate kept this."
          - type: "null"
        phase:
          $ref: "#/components/schemas/Phase"
          description: Of a rollout, while it runs or waits.
        reason:
          type: string
          description: In words, where `status` alone would mislead.
        result:
          $ref: "#/components/schemas/ResultStatus"
          description: "With the filter `minion`: that minion's own result."
    AuditRecord:
      allOf:
      - $ref: "#/components/schemas/AuditCall"
      - type: object
        required:
        - id
        - at
        - what
        - user
        - eauth
        - from
        - subject
        - detail
        properties:
          id:
            type: string
          at:
            $ref: "#/components/schemas/Timestamp"
            description: "Of a call that had to wait: its start, once it has one."
          what:
            type: string
          user:
            type:
            - string
            - "null"
            description: "`null` for a stranger who gave no name. A command on the gateway's host has the eauth `host`."
          eauth:
            type:
            - string
            - "null"
          from:
            type:
            - string
            - "null"
            description: The address that the request came from.
          subject:
            type:
            - string
            - "null"
            description: The function that was called, the thing that was changed, or what was refused.
          jid:
            oneOf:
            - $ref: "#/components/schemas/Jid"
            - type: "null"
          approved_by:
            type: array
            items:
              type: string
            description: "Of a call that was approved: each approver, as `EAUTH:NAME`."
          detail:
            type: object
            description: Such as a call's `tgt`, a refusal's `reason`, or an account's new `perms`.
            additionalProperties: {}
            propertyNames:
              type: string
    BatchSize:
      oneOf:
      - type: integer
        minimum: 1
      - type: string
        examples:
        - 25%
        pattern: ^[0-9.]+%?$
      - type: array
        items:
          oneOf:
          - type: integer
            minimum: 1
          - type: string
            examples:
            - 25%
            pattern: ^[0-9.]+%?$
          description: A count, or a percentage.
        maxItems: 100
        minItems: 1
      description: A count, or a percentage.
    Belongings:
      type: object
      description: Each by its name, and a rollout by its jid.
      required:
      - stacks
      - rollouts
      - actions
      - webhooks
      - keys
      properties:
        stacks:
          type: array
          items:
            type: string
          description: Without their owner these run no more calls, until an admin takes them over.
        rollouts:
          type: array
          items:
            type: string
          description: Those that have not ended. They stop without their owner.
        actions:
          type: array
          items:
            type: string
          description: These belong to the gateway, and go on.
        webhooks:
          type: array
          items:
            type: string
          description: These belong to the gateway, and go on.
        keys:
          type: array
          items:
            type: string
          description: The API keys that it has made, which go on working.
    Budget:
      oneOf:
      - type: integer
        minimum: 0
      - type: string
        examples:
        - 25%
        pattern: ^[0-9.]+%?$
      description: A count, or a percentage.
    Change:
      oneOf:
      - type: object
        title: StateChange
        description: A state that changed something, or that failed.
        required:
        - at
        - minion
        - master
        - name
        - id
        - fun
        - sls
        - outcome
        - changes
        - comment
        - jid
        - user
        - kind
        properties:
          at:
            $ref: "#/components/schemas/Timestamp"
            description: When its run returned.
          minion:
            type: string
          master:
            $ref: "#/components/schemas/MasterName"
          name:
            type: string
            description: Such as a file's path, or a package's name.
          id:
            type: string
          fun:
            type: string
          sls:
            type: string
          outcome:
            $ref: "#/components/schemas/ChangeOutcome"
          changes: {}
          comment:
            type: string
          jid:
            $ref: "#/components/schemas/Jid"
          user:
            type:
            - string
            - "null"
            description: "`null` for a run that the minion began."
          cut:
            type: boolean
            description: Its texts were too long, and are shortened here. Its job has them whole.
          kind:
            type: string
            enum:
            - state
      - type: object
        title: GrainChange
        description: A grain that has another value in the master's cache.
        required:
        - at
        - minion
        - master
        - name
        - old
        - new
        - kind
        properties:
          at:
            $ref: "#/components/schemas/Timestamp"
            description: When saltgate saw the new value.
          minion:
            type: string
          master:
            $ref: "#/components/schemas/MasterName"
          name:
            type: string
          old:
            description: "`null` where the minion lacked the grain, or lacks it now."
          new: {}
          kind:
            type: string
            enum:
            - grain
      description: Its JSON form is stored.
    ChangeKind:
      type: string
      enum:
      - state
      - grain
    ChangeOutcome:
      type: string
      enum:
      - changed
      - failed
    ChangePage:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Change"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
        incomplete:
          type: boolean
          description: "After an upgrade: the jobs from before it are still being read, so their changes may be missing."
    Check:
      type: object
      description: Tried on each minion after its job, until it passes.
      required:
      - fun
      - timeout
      properties:
        fun:
          type: string
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        expect:
          description: >-
            The return must equal it; for a map, have those keys with those values. Without
            it, nothing and an error fail.
        timeout:
          $ref: "#/components/schemas/Period"
          description: How long after its job a minion has to pass.
        after:
          oneOf:
          - $ref: "#/components/schemas/After"
            description: "`reboot` for a job with `system.reboot`, and else `job`, unless it is given."
          - type: "null"
      additionalProperties: false
    Client:
      type: string
      description: "Where a function runs: on minions (`local`), or on the master (`runner`, `wheel`)."
      enum:
      - local
      - runner
      - wheel
    ConditionDocument:
      type: object
      description: >-
        Holds when each of its fields does. All but `tgt` and `more_than` also take a
        list, of which one must hold.
      properties:
        fun:
          description: A glob of functions.
        user:
          description: A glob of `EAUTH:NAME`.
        master:
          description: A glob of masters' names.
        client:
          description: "`local`, `ssh`, `runner` or `wheel`."
        during:
          description: "`{from, to, timezone}` with dates, or `{days, from, to, timezone}` with times of day."
        tgt:
          type: string
          description: >-
            A compound target. In `when`, the call reaches one of its minions; in `unless`,
            those minions are exempt.
        more_than:
          type: integer
          description: The call reaches more minions than this.
          minimum: 0
    Counts:
      type: object
      description: How many results have each status.
      required:
      - total
      - pending
      - succeeded
      - failed
      - no_response
      - cancelled
      properties:
        total:
          type: integer
          minimum: 0
        pending:
          type: integer
          minimum: 0
        succeeded:
          type: integer
          minimum: 0
        failed:
          type: integer
          minimum: 0
        no_response:
          type: integer
          minimum: 0
        cancelled:
          type: integer
          minimum: 0
    Credentials:
      type: object
      required:
      - username
      - password
      properties:
        username:
          type: string
        password:
          $ref: "#/components/schemas/Secret"
        eauth:
          type:
          - string
          - "null"
          description: "`local`, or an eauth of the master's `external_auth`, such as `pam`."
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: "The master whose eauth it is: that of the replica which takes the request, unless it is given."
          - type: "null"
      additionalProperties: false
      examples:
      - username: admin
        password: correct horse
    Decision:
      type: object
      properties:
        comment:
          type:
          - string
          - "null"
          description: It stands in the job's `steps`.
          maxLength: 1000
      additionalProperties: false
      examples:
      - comment: CHG-1042
    Delivery:
      type: object
      required:
      - id
      - tag
      - status
      - queued_at
      - attempts
      properties:
        id:
          type: string
          description: Its `webhook-id` header.
        tag:
          type: string
          description: Of its event.
        status:
          $ref: "#/components/schemas/DeliveryStatus"
        queued_at:
          $ref: "#/components/schemas/Timestamp"
        next_attempt_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: While it is pending.
          - type: "null"
        attempts:
          type: array
          items:
            $ref: "#/components/schemas/Attempt"
          description: Oldest first.
    DeliveryStatus:
      type: string
      enum:
      - pending
      - delivered
      - failed
      - merged
      - withheld
    Event:
      type: object
      required:
      - id
      - tag
      - data
      properties:
        id:
          type: string
          description: Opaque.
        tag:
          type: string
        data: {}
        master:
          $ref: "#/components/schemas/MasterName"
          description: Where it happened.
    Expiry:
      type: string
      description: "When a key ends: a time from now such as `90d`, a date or a time in UTC, or `never`."
      examples:
      - 90d
    Expression:
      oneOf:
      - type: string
      - type: array
        items:
          type: string
      description: "A target as it was written: one text, or a list of minion ids or of a compound's words."
    Fault:
      type: object
      required:
      - path
      - detail
      properties:
        path:
          type: string
          description: Where in the document.
        detail:
          type: string
    Fired:
      type: object
      required:
      - tag
      properties:
        tag:
          type: string
      examples:
      - tag: shop/approved
    FleetSummary:
      type: object
      required:
      - total
      - undecided
      - presence
      - health
      - groups
      - total_groups
      properties:
        total:
          type: integer
          minimum: 0
        undecided:
          type: integer
          description: "How many more the target may or may not mean: their grains are not known, or not yours to see."
          minimum: 0
        presence:
          $ref: "#/components/schemas/PresenceCounts"
        health:
          $ref: "#/components/schemas/HealthCounts"
        groups:
          type: array
          items:
            $ref: "#/components/schemas/GrainGroup"
          description: By the grain that was asked for, the largest first.
        total_groups:
          type: integer
          description: How many groups there are, with those beyond the limit.
          minimum: 0
    FreePlaces:
      type: object
      description: Which places to free. Give `minion`, `jid`, or both.
      properties:
        minion:
          type:
          - string
          - "null"
          description: A minion's id.
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: Only on this master.
          - type: "null"
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
            description: Only what this job holds.
          - type: "null"
      additionalProperties: false
      examples:
      - minion: db1
    FreedPlaces:
      type: object
      required:
      - freed
      properties:
        freed:
          type: integer
          format: int64
          description: How many places, exclusive holds and marks as drained were removed.
          minimum: 0
    Functions:
      oneOf:
      - type: string
      - type: array
        items:
          type: string
      description: >-
        One function, or several that a minion runs as one job. With several, `arg`
        holds a list for each.
    GrainGroup:
      type: object
      required:
      - value
      - count
      properties:
        value:
          description: "`null` for the minions that lack the grain. A minion counts once for each item of a list."
        count:
          type: integer
          minimum: 0
    Health:
      type: object
      required:
      - status
      properties:
        status:
          type: string
          example: ok
        parts:
          type: object
          description: The parts that were tried.
          additionalProperties:
            type: string
          propertyNames:
            type: string
    HealthCounts:
      type: object
      required:
      - in_sync
      - drifted
      - failed
      - unknown
      properties:
        in_sync:
          type: integer
          minimum: 0
        drifted:
          type: integer
          minimum: 0
        failed:
          type: integer
          minimum: 0
        unknown:
          type: integer
          minimum: 0
    HeldWork:
      type: object
      required:
      - kind
      - name
      properties:
        kind:
          type: string
          description: "`rollout`, `stack`, `schedule` or `webhook`."
        name:
          type: string
          description: A rollout's jid, or the name of a stack, an action or a webhook.
    Hold:
      type: object
      required:
      - rule
      - jid
      - user
      - count
      - minions
      properties:
        rule:
          type: string
        jid:
          $ref: "#/components/schemas/Jid"
        user:
          type:
          - string
          - "null"
        count:
          type: integer
          minimum: 0
        minions:
          type: array
          items:
            type: string
          description: The first 200 of those that you may know of.
    Identity:
      type: object
      required:
      - user
      - eauth
      - default_master
      - perms
      - is_admin
      - rights
      - may_call
      - expires_at
      properties:
        user:
          type: string
        eauth:
          type: string
        master:
          $ref: "#/components/schemas/MasterName"
          description: "Of a user of a master's eauth: the one master that they see and act on."
        default_master:
          $ref: "#/components/schemas/MasterName"
          description: Where a call goes that names no master.
        perms:
          type: array
          items: {}
          description: In the grammar of Salt's `external_auth`.
        is_admin:
          type: boolean
          description: Whether they have the right `admin`.
        rights:
          type: array
          items:
            type: string
          description: "Those of saltgate's own rights that they have: `admin`, `approve`, `audit`, `run.GLOB`."
        may_call:
          type: boolean
          description: Whether they may make any call of their own.
        expires_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "`null` for an API key that never expires."
          - type: "null"
      examples:
      - user: webops
        eauth: pam
        default_master: east
        perms:
        - web*:
          - test.*
        is_admin: false
        rights: []
        may_call: true
        expires_at: "2026-12-25T16:08:56.000000Z"
    Jid:
      type: string
      description: "A job's id: 20 digits of UTC time, followed by `_PID` on a master with `unique_jid`. Jids sort by time."
      example: "20261225040856123456"
      pattern: ^[0-9]{20}(_[0-9]{1,10})?$
    Job:
      allOf:
      - $ref: "#/components/schemas/JobOutline"
      - type: object
        required:
        - results
        properties:
          results:
            type: object
            description: |-
              By minion. A runner's or a wheel's result stands under `master`.

              In a call to several masters that is each master's name, and different minions with one id are `ID@MASTER`.
              `*@NAME` stands for the unknown minions behind a master or a syndic that did not answer.
            additionalProperties:
              $ref: "#/components/schemas/MinionResult"
            propertyNames:
              type: string
      examples:
      - jid: "20261225040856123456"
        client: local
        origin: api
        master: east
        user: admin
        eauth: local
        fun: test.ping
        arg: []
        kwarg: {}
        tgt: "*"
        tgt_type: glob
        metadata: {}
        status: failed
        started_at: "2026-12-25T04:08:56.123456Z"
        ended_at: "2026-12-25T04:09:11.204800Z"
        counts:
          total: 2
          pending: 0
          succeeded: 1
          failed: 0
          no_response: 1
          cancelled: 0
        results:
          db1:
            status: no_response
            reason: The minion did not answer, so it may or may not have run the job.
          web1:
            status: succeeded
            return: true
            retcode: 0
            ended_at: "2026-12-25T04:08:56.204800Z"
    JobOptions:
      allOf:
      - $ref: "#/components/schemas/RolloutOptions"
      - type: object
        properties:
          batch:
            description: A count, a percentage such as `"25%"`, or a list of them.
          max_batch:
            description: "Beside a list: the most at a time that a rule allows."
          subset:
            type:
            - integer
            - "null"
            minimum: 0
          timeout:
            type:
            - number
            - "null"
            format: double
          batch_wait:
            type:
            - number
            - "null"
            format: double
          failhard:
            type:
            - boolean
            - "null"
            description: Only salt-api's routes take this.
      description: The options that a `local` call was given.
    JobOutline:
      allOf:
      - $ref: "#/components/schemas/JobSummary"
      - type: object
        properties:
          reason:
            type:
            - string
            - "null"
            description: In words, where `status` alone would mislead.
          children:
            type: array
            items:
              $ref: "#/components/schemas/Jid"
            description: The jobs that this orchestration is known to have started.
          retries:
            type: array
            items:
              $ref: "#/components/schemas/Jid"
            description: The jobs that have tried it again, oldest first.
          rollbacks:
            type: array
            items:
              $ref: "#/components/schemas/Jid"
            description: The jobs that undo it, oldest first.
          steps:
            type: array
            items:
              $ref: "#/components/schemas/RolloutStep"
            description: "Of a rollout: its approvals, pauses and the like, oldest first."
          masters:
            type: object
            description: "Of a call to several masters: how each took it."
            additionalProperties:
              $ref: "#/components/schemas/MasterPart"
            propertyNames:
              type: string
      description: A job without its results.
    JobStatus:
      type: string
      enum:
      - running
      - succeeded
      - failed
      - cancelled
    JobSummary:
      allOf:
      - $ref: "#/components/schemas/JobOptions"
      - type: object
        required:
        - jid
        - client
        - origin
        - master
        - user
        - eauth
        - fun
        - arg
        - kwarg
        - tgt
        - tgt_type
        - metadata
        - status
        - started_at
        - ended_at
        - counts
        properties:
          jid:
            $ref: "#/components/schemas/Jid"
          client:
            $ref: "#/components/schemas/Client"
          ssh:
            type: boolean
            description: "`salt-ssh` ran it, on the hosts of a roster."
          origin:
            $ref: "#/components/schemas/Origin"
          master:
            oneOf:
            - $ref: "#/components/schemas/MasterChoice"
              description: "Where it ran: a list for a call to several masters, and `null` where that was not recorded."
            - type: "null"
          user:
            type:
            - string
            - "null"
            description: "`null` for a job that a minion began."
          eauth:
            type:
            - string
            - "null"
            description: "`null` for a job that did not come through saltgate."
          fun:
            $ref: "#/components/schemas/Functions"
          arg:
            type: array
            items: {}
          kwarg:
            type: object
            additionalProperties: {}
            propertyNames:
              type: string
          tgt:
            oneOf:
            - $ref: "#/components/schemas/Expression"
              description: "`null` for a runner or a wheel job."
            - type: "null"
          tgt_type:
            oneOf:
            - $ref: "#/components/schemas/TargetType"
            - type: "null"
          metadata:
            type: object
            additionalProperties: {}
            propertyNames:
              type: string
          parent:
            oneOf:
            - $ref: "#/components/schemas/Jid"
              description: >-
                The orchestration, the rollout or the call to several masters that started this
                job.
            - type: "null"
          purpose:
            oneOf:
            - $ref: "#/components/schemas/Purpose"
              description: What it is to its parent, where that is a rollout.
            - type: "null"
          retry_of:
            oneOf:
            - $ref: "#/components/schemas/Jid"
              description: The job whose minions it tries again.
            - type: "null"
          rollback_of:
            oneOf:
            - $ref: "#/components/schemas/Jid"
              description: The job that it undoes.
            - type: "null"
          action:
            type:
            - string
            - "null"
            description: >-
              The action that it is a run of. `user` is then whoever asked, or the saver for
              a scheduled run.
          rollout:
            type: boolean
            description: It is a rollout, and `/rollout` has its waves.
          status:
            $ref: "#/components/schemas/JobStatus"
          phase:
            oneOf:
            - $ref: "#/components/schemas/Phase"
              description: Of a rollout, while it runs.
            - type: "null"
          started_at:
            $ref: "#/components/schemas/Timestamp"
          ended_at:
            oneOf:
            - $ref: "#/components/schemas/Timestamp"
            - type: "null"
          counts:
            $ref: "#/components/schemas/Counts"
      description: A job as a list has it.
    KeyChange:
      type: object
      properties:
        perms:
          type:
          - array
          - "null"
          items: {}
        expires:
          oneOf:
          - $ref: "#/components/schemas/Expiry"
          - type: "null"
      additionalProperties: false
      examples:
      - expires: 30d
    LastJob:
      type: object
      required:
      - jid
      - status
      - ended_at
      properties:
        jid:
          $ref: "#/components/schemas/Jid"
        status:
          $ref: "#/components/schemas/ResultStatus"
        ended_at:
          $ref: "#/components/schemas/Timestamp"
          description: When the return came, or else when the job ended.
    List_Master:
      type: object
      description: A list that takes no cursor.
      required:
      - items
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Master"
    List_Process:
      type: object
      description: A list that takes no cursor.
      required:
      - items
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Process"
    List_StateCount:
      type: object
      description: A list that takes no cursor.
      required:
      - items
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/StateCount"
    LocalCall:
      type: object
      required:
      - tgt
      - fun
      properties:
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterChoice"
            description: >-
              Your own master, or else that of the replica which takes the request, unless it
              is given.
          - type: "null"
        tgt:
          $ref: "#/components/schemas/Expression"
        tgt_type:
          $ref: "#/components/schemas/TargetType"
        fun:
          $ref: "#/components/schemas/Functions"
        arg:
          type: array
          items: {}
          description: With several functions, a list for each.
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        metadata:
          type: object
          description: Your own labels, kept with the job.
          additionalProperties: {}
          propertyNames:
            type: string
        wait:
          oneOf:
          - $ref: "#/components/schemas/Seconds"
            description: "How long a waiting route waits: 60 unless it is given."
          - type: "null"
        timeout:
          oneOf:
          - $ref: "#/components/schemas/Seconds"
            description: "How long until silent minions are asked whether they still work: the master's `timeout` unless it is given."
          - type: "null"
        batch:
          oneOf:
          - $ref: "#/components/schemas/BatchSize"
            description: >-
              How many minions run it at a time; or a list of waves, of which the last
              repeats.
          - type: "null"
        batch_wait:
          oneOf:
          - $ref: "#/components/schemas/Period"
            description: How long to wait between waves.
          - type: "null"
        max_failures:
          oneOf:
          - $ref: "#/components/schemas/Budget"
            description: With one failure more, no further minion starts.
          - type: "null"
        check:
          oneOf:
          - $ref: "#/components/schemas/Check"
          - type: "null"
        before:
          type: array
          items:
            $ref: "#/components/schemas/StepCall"
          description: >-
            Calls at the start of each minion's turn, such as one that takes it out of its
            load balancer.
          maxItems: 20
        after:
          type: array
          items:
            $ref: "#/components/schemas/StepCall"
          description: >-
            Calls at the end of each minion's turn, once its job and its check have
            succeeded.
          maxItems: 20
        rollback:
          oneOf:
          - $ref: "#/components/schemas/RollbackCall"
            description: >-
              Once more minions have failed than `max_failures` allows, it runs on each that
              was sent the job, latest first.
          - type: "null"
        order:
          type: array
          items:
            type: string
          description: >-
            Compound targets. Minions go in the order of the first that means them, and the
            others last.
          maxItems: 20
        one_per:
          type:
          - string
          - "null"
          description: A grain. Two minions with the same value are never at work together.
        deliver_within:
          oneOf:
          - $ref: "#/components/schemas/Period"
            description: A minion that is away gets the job if it is back within this time.
          - type: "null"
        not_before:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: No minion starts before this time.
          - type: "null"
        not_after:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: No minion starts after this time.
          - type: "null"
        preview:
          type: boolean
          description: "For a state run: test it first, and wait for an approval of that plan."
        subset:
          type:
          - integer
          - "null"
          format: int32
          description: Run it on this many of the minions that are up, picked by chance.
          minimum: 1
      additionalProperties: false
      examples:
      - tgt: "*"
        fun: test.ping
    Login:
      allOf:
      - $ref: "#/components/schemas/Identity"
      - type: object
        required:
        - token
        properties:
          token:
            type: string
            description: "A JWT, for `Authorization: Bearer`."
    Lowstate:
      oneOf:
      - type: object
        description: A call. A runner's or a wheel's keywords may stand beside these fields.
        properties:
          client:
            type: string
            description: "`/minions` needs none."
            enum:
            - local
            - local_async
            - local_batch
            - local_subset
            - runner
            - runner_async
            - ssh
            - wheel
            - wheel_async
          fun:
            description: A function; for `local`, also a list of them.
          arg:
            description: A list, or one argument.
          kwarg:
            type: object
          tgt:
            description: The minions of a `local` client.
          tgt_type:
            type: string
            description: "`glob` unless it is given. Its old name is `expr_form`."
          full_return:
            description: Give the retcode and the jid too.
          timeout:
            description: Seconds until silent minions are asked about the job, or a runner is a 504.
          gather_job_timeout:
            description: Seconds that they have to answer.
          batch:
            description: >-
              A count, or a percentage. With `local_async` it also fires
              `salt/batch/JID/start` and `/done`.
          subset:
            description: A count.
          roster_file:
            type: string
            description: "For `ssh`: a file in one of the master's `rosters` folders."
          ret:
            type: string
            description: Returners that the minions send their returns to as well.
          metadata:
            type: object
      - type: array
        items:
          type: object
          description: A call. A runner's or a wheel's keywords may stand beside these fields.
          properties:
            client:
              type: string
              description: "`/minions` needs none."
              enum:
              - local
              - local_async
              - local_batch
              - local_subset
              - runner
              - runner_async
              - ssh
              - wheel
              - wheel_async
            fun:
              description: A function; for `local`, also a list of them.
            arg:
              description: A list, or one argument.
            kwarg:
              type: object
            tgt:
              description: The minions of a `local` client.
            tgt_type:
              type: string
              description: "`glob` unless it is given. Its old name is `expr_form`."
            full_return:
              description: Give the retcode and the jid too.
            timeout:
              description: Seconds until silent minions are asked about the job, or a runner is a 504.
            gather_job_timeout:
              description: Seconds that they have to answer.
            batch:
              description: >-
                A count, or a percentage. With `local_async` it also fires
                `salt/batch/JID/start` and `/done`.
            subset:
              description: A count.
            roster_file:
              type: string
              description: "For `ssh`: a file in one of the master's `rosters` folders."
            ret:
              type: string
              description: Returners that the minions send their returns to as well.
            metadata:
              type: object
    Master:
      type: object
      required:
      - name
      - status
      - salt_version
      - replicas
      - minions
      properties:
        name:
          $ref: "#/components/schemas/MasterName"
        status:
          $ref: "#/components/schemas/MasterStatus"
        reason:
          type: string
          description: Why it is down.
        salt_version:
          type:
          - string
          - "null"
          description: "`null` for the embedded engine, and where the master does not tell."
        replicas:
          type: integer
          description: How many replicas run beside it.
          minimum: 0
        minions:
          type:
          - integer
          - "null"
          description: >-
            How many accepted minions you may know of. `null` while no replica runs beside
            it.
          minimum: 0
    MasterCall:
      type: object
      required:
      - fun
      properties:
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterChoice"
            description: >-
              Your own master, or else that of the replica which takes the request, unless it
              is given.
          - type: "null"
        fun:
          type: string
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        metadata:
          type: object
          description: Your own labels, kept with the job.
          additionalProperties: {}
          propertyNames:
            type: string
        wait:
          oneOf:
          - $ref: "#/components/schemas/Seconds"
            description: "How long a waiting route waits: 60 unless it is given."
          - type: "null"
      additionalProperties: false
    MasterChoice:
      oneOf:
      - $ref: "#/components/schemas/MasterName"
      - type: array
        items:
          $ref: "#/components/schemas/MasterName"
      description: A master's name, a list of names, or `*` for all.
    MasterName:
      type: string
      description: >-
        Which Salt master something is of. Replicas with one name serve the same
        minions.
      example: east
    MasterPart:
      type: object
      required:
      - status
      properties:
        status:
          $ref: "#/components/schemas/PartStatus"
        reason:
          type:
          - string
          - "null"
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
            description: The job of the runner or the wheel function on this master.
          - type: "null"
    MasterStatus:
      type: string
      enum:
      - up
      - down
    Minion:
      allOf:
      - $ref: "#/components/schemas/MinionFacts"
      - type: object
        required:
        - last_jobs
        properties:
          last_jobs:
            type: object
            description: >-
              By function, as far as you may see them. A list has only the function that it
              was asked for.
            additionalProperties:
              $ref: "#/components/schemas/LastJob"
            propertyNames:
              type: string
    MinionFacts:
      type: object
      required:
      - id
      - master
      - accepted
      - last_seen
      - last_heard
      - presence
      - presence_since
      - health
      - last_state_run
      - grains
      properties:
        id:
          type: string
        master:
          $ref: "#/components/schemas/MasterName"
          description: A minion that has several masters is listed once, with one of them.
        accepted:
          type: boolean
          description: Whether the master has accepted its key. A masterless minion has none.
        last_seen:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: When its latest stored return came.
          - type: "null"
        last_heard:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: When it last gave any sign of life.
          - type: "null"
        presence:
          $ref: "#/components/schemas/Presence"
        presence_since:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
          - type: "null"
        health:
          $ref: "#/components/schemas/MinionHealth"
        last_state_run:
          oneOf:
          - $ref: "#/components/schemas/StateRun"
            description: Its last highstate. `null` also if you may not see that job.
          - type: "null"
        grains:
          type:
          - object
          - "null"
          description: >-
            A list has only those that it was asked for. `null` if the master has none, or
            you may not see them.
          additionalProperties: {}
          propertyNames:
            type: string
        grains_cut:
          type: boolean
          description: Its grains were too large, and the largest are left out.
        packages_listed_at:
          $ref: "#/components/schemas/Timestamp"
          description: >-
            When it last listed its packages. Changes since then are known as far as a
            `pkg` function or state made them.
        packages:
          type: object
          description: "In a list that is filtered by a package: the versions that pass the filter."
          additionalProperties:
            type: array
            items:
              type: string
          propertyNames:
            type: string
    MinionHealth:
      type: string
      enum:
      - in_sync
      - drifted
      - failed
      - unknown
    MinionPage:
      allOf:
      - $ref: "#/components/schemas/Page_Minion"
      - type: object
        required:
        - total
        - undecided
        properties:
          total:
            type: integer
            description: On all pages.
            minimum: 0
          undecided:
            type: integer
            description: |-
              How many more the target may or may not mean: their grains are not known, or not yours to see. With `package`,
              also those whose packages are not.
            minimum: 0
          higher_epoch:
            type: integer
            format: int64
            description: |-
              With `below`: how many are left out only because their version has an epoch, such as `1:`, and it has none.
              Absent if none is.
            minimum: 0
    MinionResult:
      allOf:
      - $ref: "#/components/schemas/Turn"
      - type: object
        required:
        - status
        properties:
          status:
            $ref: "#/components/schemas/ResultStatus"
          reason:
            type:
            - string
            - "null"
            description: >-
              In words, where `status` alone would mislead. A result without a return has one
              once the job has ended.
          return: {}
          retcode:
            type:
            - integer
            - "null"
            format: int64
          ended_at:
            oneOf:
            - $ref: "#/components/schemas/Timestamp"
            - type: "null"
          progress:
            $ref: "#/components/schemas/Progress"
            description: "While it is pending, if the master has `state_events`: how many of its states have run."
          decided_by:
            oneOf:
            - $ref: "#/components/schemas/Jid"
              description: The check, the step or the test run that decided a rollout's result.
            - type: "null"
          master:
            oneOf:
            - $ref: "#/components/schemas/MasterName"
              description: Through which master.
            - type: "null"
    MinionStage:
      type: string
      enum:
      - succeeded
      - failed
      - after
      - checking
      - running
      - before
      - previewing
      - waiting
      - away
      - skipped
    NamedResult:
      allOf:
      - $ref: "#/components/schemas/MinionResult"
      - type: object
        required:
        - minion
        properties:
          minion:
            type: string
            description: As in a job's `results`.
          parts:
            type: array
            items:
              $ref: "#/components/schemas/ReturnPart"
            description: "With `states=true`, of a return that has a state run in it: one for each of the job's functions."
          unchanged:
            $ref: "#/components/schemas/UnchangedStates"
            description: "With `unchanged=false`: the states that are left out of a state run."
    NewEvent:
      type: object
      required:
      - tag
      properties:
        tag:
          type: string
          maxLength: 1024
          minLength: 1
        data:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: "On whose bus: your own master's, or else that of the replica which takes the request, unless it is given."
          - type: "null"
      additionalProperties: false
      examples:
      - tag: shop/approved
        data:
          by: ci
    NewKey:
      type: object
      required:
      - name
      - perms
      properties:
        name:
          type: string
        perms:
          type: array
          items: {}
        expires:
          oneOf:
          - $ref: "#/components/schemas/Expiry"
          - type: "null"
      additionalProperties: false
      examples:
      - name: ci
        perms:
        - web*:
          - state.apply
        expires: 90d
    NewUser:
      type: object
      required:
      - name
      - perms
      - password
      properties:
        name:
          type: string
        perms:
          type: array
          items: {}
        password:
          $ref: "#/components/schemas/Secret"
      additionalProperties: false
      examples:
      - name: ann
        perms:
        - web*:
          - test.*
        password: correct horse
    Origin:
      type: string
      description: Where a job was started.
      enum:
      - api
      - master
      - minion
    Overlap:
      oneOf:
      - $ref: "#/components/schemas/Period"
      - type: string
    Package:
      type: object
      required:
      - name
      - version
      - count
      - minions
      properties:
        name:
          type: string
        version:
          type: string
        count:
          type: integer
          format: int64
          minimum: 0
        minions:
          type: array
          items:
            type: string
          description: The first 100, by id. `/v1/minions` lists them all.
    PackagePage:
      allOf:
      - $ref: "#/components/schemas/Page_Package"
      - type: object
        required:
        - unknown
        - oldest_list
        - higher_epoch
        properties:
          unknown:
            type: integer
            description: "How many minions may have more than is listed: they have never listed their packages, or those are not yours to see."
            minimum: 0
          oldest_list:
            oneOf:
            - $ref: "#/components/schemas/Timestamp"
              description: When the oldest of the other minions' lists was made.
            - type: "null"
          higher_epoch:
            type: integer
            format: int64
            description: >-
              How many minions are left out only because their version has an epoch, such as
              `1:`, and `below` has none.
            minimum: 0
    Page_Account:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Account"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Action:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Action"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_AuditRecord:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/AuditRecord"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Delivery:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Delivery"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Event:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Event"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_JobOutline:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/JobOutline"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_JobSummary:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/JobSummary"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Minion:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Minion"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_NamedResult:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/NamedResult"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Package:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Package"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_PlanGroup:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/PlanGroup"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_ScheduledRun:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/ScheduledRun"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_StackSummary:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/StackSummary"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    Page_Webhook:
      type: object
      required:
      - items
      - next
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Webhook"
        next:
          type:
          - string
          - "null"
          description: The cursor of the next page; `null` on the last.
    PartStatus:
      type: string
      description: >-
        How a master took its part of a call to several. Of two statuses the later one
        stands.
      enum:
      - pending
      - no_minions
      - accepted
      - failed
      - unknown
    PasswordChange:
      type: object
      required:
      - password
      - new_password
      properties:
        password:
          $ref: "#/components/schemas/Secret"
          description: The present one.
        new_password:
          $ref: "#/components/schemas/Secret"
      additionalProperties: false
      examples:
      - password: correct horse
        new_password: battery staple
    Period:
      type: number
      format: double
      description: A time in seconds, of a year at most.
      maximum: 31622400
      minimum: 0
    PermissionAnswer:
      type: object
      required:
      - perms
      - problems
      - reasons
      properties:
        perms:
          type: array
          items: {}
          description: Those that were checked.
        problems:
          type: array
          items:
            $ref: "#/components/schemas/Fault"
          description: Each entry or line that would be refused.
        allowed:
          type:
          - boolean
          - "null"
          description: "With a `call`: whether the permissions and the present rules allow it."
        reasons:
          type: array
          items:
            type: string
      examples:
      - perms:
        - web*:
          - test.*
        problems: []
        allowed: true
        reasons:
        - test.ping is permitted by {"web*":["test.*"]}
    PermissionQuestion:
      type: object
      properties:
        perms:
          type:
          - array
          - "null"
          items: {}
          description: "In the grammar of Salt's `external_auth`: the user's own unless they or `lines` are given."
        lines:
          type:
          - array
          - "null"
          items:
            type: string
          description: "The same as they are typed: each is an entry, or a list of them, as `--perms` takes it."
        user:
          type:
          - string
          - "null"
          description: Whom the rules judge.
        eauth:
          type:
          - string
          - "null"
          description: "`local` unless it is given."
        groups:
          type: array
          items:
            type: string
          description: Those that the master's eauth or the OIDC provider puts the user in.
        call:
          oneOf:
          - $ref: "#/components/schemas/TrialCall"
          - type: "null"
      additionalProperties: false
      examples:
      - perms:
        - web*:
          - test.*
        call:
          tgt: web1
          fun: test.ping
    Phase:
      type: string
      description: Where a running rollout is.
      enum:
      - previewing
      - awaiting_approval
      - scheduled
      - active
      - paused
      - rolling_back
    Places:
      type: object
      required:
      - pools
      - held
      - drained
      properties:
        pools:
          type: array
          items:
            $ref: "#/components/schemas/Pool"
          description: "Of `max_unavailable`: the first 200 pools in which a minion is unavailable or a job waits. Those with a job that waits come first."
        held:
          type: array
          items:
            $ref: "#/components/schemas/Hold"
          description: Of `exclusive`.
        drained:
          type: array
          items:
            $ref: "#/components/schemas/UnavailableMinion"
          description: >-
            The first 200 minions that a job has left drained, whether or not a rule is
            about them.
    PlanGroup:
      allOf:
      - $ref: "#/components/schemas/SomeMinions"
      - type: object
        required:
        - jid
        - states
        properties:
          jid:
            $ref: "#/components/schemas/Jid"
            description: The test run.
          states:
            type:
            - array
            - "null"
            items:
              $ref: "#/components/schemas/State"
            description: >-
              The states that would change or fail. A new file and a script have their `text`
              among their `changes`. `null` once the test run is no longer kept.
      description: Minions whose test runs would do the same.
    Pool:
      type: object
      required:
      - rule
      - pool
      - size
      - max_unavailable
      - unavailable
      - waiting
      properties:
        rule:
          type: string
        pool:
          type:
          - string
          - "null"
          description: >-
            The value of the rule's grain `per`. `null` without one, for the minions that
            lack it, and if you may not know of all minions.
        size:
          type: integer
          minimum: 0
        max_unavailable:
          type: integer
          description: As a count.
          minimum: 0
        unavailable:
          type: array
          items:
            $ref: "#/components/schemas/UnavailableMinion"
          description: The first 200.
        waiting:
          type: array
          items:
            $ref: "#/components/schemas/WaitingJob"
          description: In the order in which they are served.
    Posted:
      type: object
      required:
      - jid
      properties:
        jid:
          $ref: "#/components/schemas/Jid"
      examples:
      - jid: "20261225040856123456"
    PostedLoad:
      type: object
      description: A return load from outside, as Salt shapes it.
      required:
      - jid
      - id
      - fun
      properties:
        jid:
          type: string
          description: "`\"req\"` for a new jid, or the jid of a job that you opened."
          pattern: ^(req|[0-9]{20}(_[0-9]{1,10})?)$
        id:
          type: string
          description: The minion.
          maxLength: 255
          minLength: 1
        fun:
          $ref: "#/components/schemas/Functions"
        fun_args:
          type: array
          items: {}
        return:
          description: Leave it out to open a running job, and end that with a later load.
        retcode:
          type:
          - integer
          - "null"
          format: int64
        success:
          type:
          - boolean
          - "null"
        nocache:
          type: boolean
          description: Give it a jid and an event, and store nothing.
      additionalProperties: false
      examples:
      - jid: req
        id: web1
        fun: state.apply
        return: true
        retcode: 0
    Presence:
      type: string
      enum:
      - up
      - down
      - unknown
    PresenceCounts:
      type: object
      required:
      - up
      - down
      - unknown
      properties:
        up:
          type: integer
          minimum: 0
        down:
          type: integer
          minimum: 0
        unknown:
          type: integer
          minimum: 0
    Problem:
      type: object
      description: An error, as RFC 9457 has it.
      required:
      - type
      - title
      - status
      - code
      - detail
      properties:
        type:
          type: string
        title:
          type: string
        status:
          type: integer
          format: int32
          minimum: 0
        code:
          type: string
          description: Names the kind of error, and stays the same from release to release.
        detail:
          type: string
          description: Names the cause, for a person.
        jid:
          $ref: "#/components/schemas/Jid"
          description: >-
            The job that the failed request left behind. Look it up before you send the
            call again.
        errors:
          type: array
          items:
            $ref: "#/components/schemas/Fault"
          description: Each fault, where a document has several.
    Process:
      type: object
      description: A job's process on a minion.
      required:
      - minion
      - jid
      - pid
      - fun
      - arg
      - user
      properties:
        minion:
          type: string
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
            description: "`null` for a job that the minion began itself, which gets its jid when it returns."
          - type: "null"
        pid:
          type:
          - integer
          - "null"
          format: int64
          minimum: 0
        fun: {}
        arg:
          type: array
          items: {}
        user:
          type:
          - string
          - "null"
      examples:
      - minion: web1
        jid: null
        pid: 4242
        fun: state.apply
        arg: []
        user: null
    Progress:
      type: object
      description: How far a minion is through a run of states.
      required:
      - done
      - total
      properties:
        done:
          type: integer
          format: int32
          minimum: 0
        total:
          type: integer
          format: int32
          minimum: 0
    Purge:
      type: object
      required:
      - purged
      - stacks
      properties:
        purged:
          type: array
          items:
            $ref: "#/components/schemas/Jid"
          description: >-
            The job, those that it started, and the look-ups and listings that have any of
            them.
        stacks:
          type: array
          items:
            type: string
          description: >-
            The stacks that had one of them as a step. `get_attr` no longer finds what that
            step returned.
      examples:
      - purged:
        - "20261225040856123456"
        stacks: []
    Purpose:
      type: string
      description: Why a rollout has started a job.
      enum:
      - preview
      - pin
      - check
      - before
      - after
      - rollback
      - approved
    Resource:
      type: object
      required:
      - status
      - depends_on
      - begun
      properties:
        status:
          $ref: "#/components/schemas/StackStatus"
        reason:
          type: string
          description: Why it has failed, or what it waits for.
        jid:
          $ref: "#/components/schemas/Jid"
          description: The job of its latest create, update or delete.
        depends_on:
          type: array
          items:
            type: string
          description: With those that `get_attr` adds.
        begun:
          type: boolean
          description: >-
            Whether a step of it has ever begun. One that has not is `CREATE_FAILED` once
            another has failed.
        waiting:
          $ref: "#/components/schemas/Waiting"
          description: While its step is a `wait_for`.
    ResourceChange:
      type: string
      description: What an update does to a resource.
      enum:
      - create
      - update
      - replace
      - delete
      - keep
      - unknown
    Restore:
      type: object
      required:
      - went_back_to
      - held
      properties:
        went_back_to:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: >-
              The time that the database has gone back to. `null` unless that has happened,
              and no admin has resumed the work.
          - type: "null"
        held:
          type: array
          items:
            $ref: "#/components/schemas/HeldWork"
          description: What waits for that. Only an admin is shown any.
    ResultStatus:
      type: string
      enum:
      - pending
      - succeeded
      - failed
      - no_response
      - cancelled
    ReturnPart:
      type: object
      description: "What one function has returned: either `states` or `return`."
      properties:
        fun:
          type:
          - string
          - "null"
          description: In a job with several functions.
        states:
          type:
          - array
          - "null"
          items:
            $ref: "#/components/schemas/State"
          description: In the order in which they ran.
        return: {}
    RollbackCall:
      type: object
      description: The call that undoes a rollout's job on a minion.
      required:
      - fun
      properties:
        fun:
          type: string
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
      additionalProperties: false
    Rollout:
      type: object
      required:
      - total
      - failures
      - max_failures
      - may_approve
      - groups
      properties:
        total:
          type: integer
          description: How many minions could get the job. Percentages are of these.
          minimum: 0
        failures:
          type: integer
          description: How many have failed, as `max_failures` counts them.
          minimum: 0
        max_failures:
          type:
          - integer
          - "null"
          description: How many may. `null` without a limit.
          minimum: 0
        may_approve:
          type: boolean
          description: Whether your approval or confirmation would be taken now.
        groups:
          type: array
          items:
            $ref: "#/components/schemas/WaveGroup"
          description: >-
            By wave and then by stage. Waves before the last 100 are shown as one, under
            the number of the last of them.
    RolloutOptions:
      type: object
      description: It is stored and shown as JSON.
      properties:
        max_failures:
          oneOf:
          - $ref: "#/components/schemas/Budget"
          - type: "null"
          default: null
        check:
          oneOf:
          - $ref: "#/components/schemas/Check"
          - type: "null"
          default: null
        deliver_within:
          oneOf:
          - $ref: "#/components/schemas/Period"
          - type: "null"
          default: null
        not_before:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
          - type: "null"
          default: null
        not_after:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
          - type: "null"
          default: null
        preview:
          type: boolean
          default: false
        before:
          type: array
          items:
            $ref: "#/components/schemas/StepCall"
          description: Calls at the start of each minion's turn.
          default: []
        after:
          type: array
          items:
            $ref: "#/components/schemas/StepCall"
          description: >-
            Calls at the end of each minion's turn, once its job and its check have
            succeeded.
          default: []
        rollback:
          oneOf:
          - $ref: "#/components/schemas/RollbackCall"
          - type: "null"
          default: null
        order:
          type: array
          items:
            type: string
          description: Compound targets. Minions go in the order of the first that means them.
          default: []
        one_per:
          type:
          - string
          - "null"
          description: A grain. Two minions with the same value are never at work together.
          default: null
        rules:
          type: array
          items:
            type: string
          description: The rules that slow it down, or have it hold its minions. No caller sets it.
          default: []
          uniqueItems: true
        approvals:
          oneOf:
          - $ref: "#/components/schemas/Approvals"
            description: What the rules ask for. No caller sets it.
          - type: "null"
          default: null
        reboot_within:
          oneOf:
          - $ref: "#/components/schemas/Period"
            description: "Of a batch of reboots that has no `check`: how long each host is waited for. No caller sets it."
          - type: "null"
          default: null
    RolloutStep:
      type: object
      description: Something that a person or the clock did to a rollout.
      required:
      - at
      - step
      properties:
        at:
          $ref: "#/components/schemas/Timestamp"
          description: Later than that of the step before.
        step:
          $ref: "#/components/schemas/StepKind"
        by:
          oneOf:
          - $ref: "#/components/schemas/User"
            description: Left out where saltgate took the step itself.
          - type: "null"
        holders:
          type: array
          items:
            $ref: "#/components/schemas/User"
          description: "Of a request or an approval by an API key: who had been shown its token. The key counts as each of them."
        comment:
          type:
          - string
          - "null"
    Rotation:
      type: object
      properties:
        overlap:
          oneOf:
          - $ref: "#/components/schemas/Overlap"
            description: "How long the present token goes on working: seconds, or a text such as `1h`. Without it, it stops at once."
          - type: "null"
      additionalProperties: false
    RuleDocument:
      type: object
      required:
      - name
      - when
      - then
      properties:
        name:
          type: string
        when:
          $ref: "#/components/schemas/ConditionDocument"
        unless:
          $ref: "#/components/schemas/ConditionDocument"
        then:
          description: |-
            `deny`, `exclusive`, `{approvals: N}`, `{max_batch: N}`, or `{max_unavailable: N}` with maybe a grain as `per`.
            The last two take a count or a percentage.
    RulesDocument:
      type: object
      required:
      - rules
      properties:
        rules:
          type: array
          items:
            $ref: "#/components/schemas/RuleDocument"
          description: Every rule that matches applies.
      examples:
      - rules:
        - name: no-wide-shell
          when:
            fun: cmd.*
            more_than: 50
          then: deny
    RunOutcome:
      type: string
      enum:
      - starting
      - started
      - skipped
      - missed
      - refused
      - unknown
    SaltApiLogin:
      type: object
      properties:
        username:
          type: string
        password:
          type: string
        eauth:
          type: string
      examples:
      - username: admin
        password: correct horse
        eauth: pam
    Schedule:
      type: object
      required:
      - cron
      properties:
        cron:
          type: string
          description: Five fields.
        timezone:
          type: string
          description: "Such as `Europe/Berlin`: UTC unless it is given."
        overlap:
          type:
          - string
          - "null"
          description: "What to do while the run before has not ended: `skip`, unless it is `queue` or `allow`."
        catch_up:
          type:
          - number
          - "null"
          format: double
          description: "How many seconds late a run may start: 60 unless it is given."
        paused:
          type:
          - boolean
          - "null"
    ScheduledRun:
      type: object
      description: What became of a due time.
      required:
      - due_at
      - outcome
      - at
      properties:
        due_at:
          $ref: "#/components/schemas/Timestamp"
        until:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "Of several that were missed: the last. `due_at` is the first."
          - type: "null"
        outcome:
          $ref: "#/components/schemas/RunOutcome"
        at:
          $ref: "#/components/schemas/Timestamp"
          description: When that was known.
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
          - type: "null"
        reason:
          type:
          - string
          - "null"
        waits_for:
          oneOf:
          - $ref: "#/components/schemas/Jid"
            description: "While it is queued: the job of the run before it."
          - type: "null"
        released_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "Of one that was queued and has not started yet: when its wait ended. `catch_up` counts from then."
          - type: "null"
    Seconds:
      type: number
      format: double
      description: A time in seconds, of a day at most.
      maximum: 86400
      minimum: 0
    Secret:
      type: string
      format: password
      description: A password, token or key. It cannot be printed or serialised by accident.
    SessionsOf:
      type: object
      required:
      - user
      properties:
        user:
          type: string
        eauth:
          type:
          - string
          - "null"
          description: "`local` unless it is given."
      additionalProperties: false
      examples:
      - user: ann
        eauth: oidc
    SignOnInvitation:
      type: object
      required:
      - url
      - ticket
      - expires_at
      properties:
        url:
          type: string
          description: Where the person signs on.
        user_code:
          type:
          - string
          - "null"
          description: "In the device flow: what they check or type there."
        interval:
          type:
          - integer
          - "null"
          format: int64
          description: "In the device flow: the seconds to wait before each try to finish."
          minimum: 0
        ticket:
          type: string
          description: Keep it to yourself, for `/v1/sso/finish`.
        expires_at:
          $ref: "#/components/schemas/Timestamp"
      examples:
      - url: https://login.example.com/device
        user_code: WDJB-MJHT
        interval: 5
        ticket: qk3v
        expires_at: "2026-12-25T04:18:56.000000Z"
    SignOnPending:
      type: object
      required:
      - interval
      properties:
        interval:
          type: integer
          format: int64
          description: Try again after this many seconds.
          minimum: 0
      examples:
      - interval: 5
    SignOnProvider:
      type: object
      required:
      - provider
      properties:
        provider:
          type:
          - string
          - "null"
          description: Its host. `null` unless the gateway has `--oidc-client-id`.
      examples:
      - provider: login.example.com
    SignOnRequest:
      type: object
      properties:
        redirect_uri:
          type:
          - string
          - "null"
          description: Where the provider sends a browser back to. Without it, this is the device flow.
      additionalProperties: false
      examples:
      - redirect_uri: https://salt.example.com/ui/sso
    SignOnResult:
      type: object
      required:
      - ticket
      properties:
        ticket:
          type: string
        code:
          type:
          - string
          - "null"
          description: Both as the provider gave them to the browser. The device flow has neither.
        state:
          type:
          - string
          - "null"
      additionalProperties: false
      examples:
      - ticket: qk3v
        code: SplxlOBe
        state: af0ifjsl
    SomeMinions:
      type: object
      required:
      - count
      - minions
      properties:
        count:
          type: integer
          minimum: 0
        minions:
          type: array
          items:
            type: string
          description: The first 200 of them.
    SshCall:
      type: object
      required:
      - tgt
      - fun
      properties:
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: >-
              Your own master, or else that of the replica which takes the request, unless it
              is given.
          - type: "null"
        tgt:
          $ref: "#/components/schemas/Expression"
          description: Hosts of the roster.
        tgt_type:
          $ref: "#/components/schemas/TargetType"
          description: "`glob`, `pcre` or `list`."
        fun:
          type: string
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        roster:
          type:
          - string
          - "null"
          description: "A file in one of the master's `rosters` folders: the master's own roster unless it is given."
        metadata:
          type: object
          description: Your own labels, kept with the job.
          additionalProperties: {}
          propertyNames:
            type: string
        wait:
          oneOf:
          - $ref: "#/components/schemas/Seconds"
            description: "How long a waiting route waits: 60 unless it is given."
          - type: "null"
      additionalProperties: false
    Stack:
      allOf:
      - $ref: "#/components/schemas/StackOverview"
      - type: object
        required:
        - resources
        properties:
          resources:
            type: object
            description: In the template's order.
            additionalProperties:
              $ref: "#/components/schemas/Resource"
            propertyNames:
              type: string
          template:
            type: object
            description: With the hidden values masked. Only a look-up has it.
            additionalProperties: {}
            propertyNames:
              type: string
      examples:
      - id: 00065b6f2a1c9d40
        name: shop
        status: CREATE_COMPLETE
        user: admin
        eauth: local
        master: east
        created_at: "2026-12-25T04:08:56.120000Z"
        updated_at: "2026-12-25T04:08:56.310000Z"
        parameters:
          greeting: hi
        outputs:
          said:
            web1: hi
        resources:
          note:
            status: CREATE_COMPLETE
            jid: "20261225040856123456"
            depends_on: []
            begun: true
    StackHandover:
      type: object
      properties:
        to:
          type:
          - string
          - "null"
          description: The new owner, as `EAUTH:NAME`. Without it, that is you.
      additionalProperties: false
    StackOrder:
      type: object
      required:
      - order
      properties:
        order:
          type: array
          items:
            type: array
            items:
              type: string
          description: >-
            The resources of each list can run side by side, once those of the lists before
            it are complete.
        name_in_use:
          type: boolean
          description: A stack has this name, so it can be updated, and not created.
      examples:
      - order:
        - - dir
        - - note
          - link
    StackOverview:
      type: object
      required:
      - id
      - name
      - status
      - user
      - eauth
      - master
      - created_at
      - updated_at
      - parameters
      - outputs
      properties:
        id:
          type: string
          description: Opaque. A later stack of the same name has another.
        name:
          type: string
        status:
          $ref: "#/components/schemas/StackStatus"
        reason:
          type: string
          description: Why it has failed.
        user:
          type: string
          description: Its owner, as whom its calls run.
        eauth:
          type: string
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: Where its steps run, unless they name a master.
          - type: "null"
        created_at:
          $ref: "#/components/schemas/Timestamp"
        updated_at:
          $ref: "#/components/schemas/Timestamp"
        parameters:
          type: object
          description: With the defaults filled in, and the hidden ones masked.
          additionalProperties: {}
          propertyNames:
            type: string
        outputs:
          type: object
          description: Empty until the create is complete.
          additionalProperties: {}
          propertyNames:
            type: string
    StackPreview:
      type: object
      required:
      - changes
      properties:
        changes:
          type: object
          description: By resource.
          additionalProperties:
            $ref: "#/components/schemas/ResourceChange"
          propertyNames:
            type: string
      examples:
      - changes:
          dir: keep
          note: update
          link: unknown
          old: delete
    StackRequest:
      type: object
      required:
      - template
      properties:
        name:
          type: string
          description: A create needs it.
          pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$
        template:
          oneOf:
          - type: object
            description: The page on stacks in the manual has its grammar.
            required:
            - resources
            properties:
              description:
                type: string
                description: For its readers.
              parameters:
                type: object
                description: "By name: `type`, `default`, `allowed_values`, `pattern`, `min`, `max`, `hidden`."
              resources:
                type: object
                description: "By name: `create`, `update`, `delete`, `depends_on`, `always`, `timeout`."
              outputs:
                type: object
                description: "By name: a value, which may use `get_attr`."
              rollback:
                type: boolean
                description: As the request's own.
          - type: string
            description: The text of a template's file.
        parameters:
          type: object
          description: Values for the template's parameters.
        rollback:
          type: boolean
          description: Delete what was made if the create fails.
      additionalProperties: false
      examples:
      - name: shop
        parameters:
          greeting: hi
        template:
          parameters:
            greeting:
              type: string
              default: hello
          resources:
            note:
              create:
                tgt: "*"
                fun: test.echo
                arg:
                - get_param: greeting
          outputs:
            said:
              get_attr:
              - note
    StackStatus:
      type: string
      description: Only a resource is ever `PENDING`.
      enum:
      - PENDING
      - CREATE_IN_PROGRESS
      - CREATE_COMPLETE
      - CREATE_FAILED
      - DELETE_IN_PROGRESS
      - DELETE_COMPLETE
      - DELETE_FAILED
      - UPDATE_IN_PROGRESS
      - UPDATE_COMPLETE
      - UPDATE_FAILED
    StackSummary:
      allOf:
      - $ref: "#/components/schemas/StackOverview"
      - type: object
        required:
        - counts
        properties:
          counts:
            type: object
            description: How many resources have each status. A status that none has is left out.
            additionalProperties:
              type: integer
              minimum: 0
            propertyNames:
              type: string
    State:
      type: object
      required:
      - id
      - fun
      - name
      - sls
      - outcome
      - comment
      - warnings
      - changes
      - milliseconds
      - runs
      properties:
        id:
          type: string
        fun:
          type: string
          description: Such as `file.managed`.
        name:
          type: string
        sls:
          type: string
        outcome:
          $ref: "#/components/schemas/StateOutcome"
        comment:
          type: string
        warnings:
          type: array
          items:
            type: string
        changes:
          description: The state's changes, less the nested runs, which are in `runs`.
        milliseconds:
          type: number
          format: double
        runs:
          type: object
          description: "Of an orchestration's step: the states that it ran, by minion."
          additionalProperties:
            type: array
            items:
              $ref: "#/components/schemas/State"
          propertyNames:
            type: string
    StateCount:
      allOf:
      - $ref: "#/components/schemas/StateFault"
      - type: object
        required:
        - count
        - minions
        properties:
          count:
            type: integer
            minimum: 0
          minions:
            type: array
            items:
              type: string
            description: The first 20, by id.
            uniqueItems: true
    StateFault:
      type: object
      description: A state that failed, or that a test run would change.
      required:
      - status
      - sls
      - id
      properties:
        status:
          $ref: "#/components/schemas/StateStatus"
        sls:
          type: string
        id:
          type: string
    StateOutcome:
      type: string
      description: The worst comes first.
      enum:
      - failed
      - would_change
      - changed
      - unchanged
    StateRun:
      type: object
      required:
      - jid
      - ended_at
      - test
      - changed
      - failed
      properties:
        jid:
          $ref: "#/components/schemas/Jid"
        ended_at:
          $ref: "#/components/schemas/Timestamp"
        test:
          type: boolean
        changed:
          type: integer
          format: int32
          description: How many states changed something, or in a test would.
          minimum: 0
        failed:
          type: integer
          format: int32
          minimum: 0
        error:
          type: string
          description: Why no state ran.
        states:
          type: array
          items:
            $ref: "#/components/schemas/StateFault"
          description: The first 100 that failed or drifted. A list leaves them out.
    StateStatus:
      type: string
      enum:
      - failed
      - drifted
    StepCall:
      type: object
      description: |-
        A call in each minion's turn. In `arg`, `kwarg` and `expect`, `{get_param: minion}` is that minion's id, and
        `{list_join: [SEPARATOR, [PARTS]]}` makes a text with it.
      required:
      - fun
      properties:
        client:
          oneOf:
          - $ref: "#/components/schemas/Client"
            description: "`local` unless it is given."
          - type: "null"
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterName"
            description: "For a step with a `tgt`, or on the master: the minion's own master unless it is given."
          - type: "null"
        tgt:
          oneOf:
          - $ref: "#/components/schemas/Expression"
            description: The minion whose turn it is, unless it is given.
          - type: "null"
        tgt_type:
          oneOf:
          - $ref: "#/components/schemas/TargetType"
          - type: "null"
        fun:
          type: string
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        expect:
          description: Each return must equal it; for a map, have those keys with those values.
        timeout:
          oneOf:
          - $ref: "#/components/schemas/Period"
            description: "How long until silent minions are asked whether they still work: the job's unless it is given."
          - type: "null"
      additionalProperties: false
    StepKind:
      type: string
      enum:
      - requested
      - previewed
      - approved
      - rejected
      - expired
      - started
      - paused
      - resumed
      - cancelled
      - taken_over
      - rolling_back
    TargetType:
      type: string
      description: How a target is read.
      enum:
      - glob
      - pcre
      - list
      - grain
      - grain_pcre
      - pillar
      - pillar_pcre
      - pillar_exact
      - nodegroup
      - range
      - compound
      - compound_pillar_exact
      - ipcidr
    Timestamp:
      type: string
      format: date-time
      description: "A moment in UTC, to the microsecond: the precision of a jid, and of every store."
      example: "2026-12-25T04:08:56.123456Z"
    TrialCall:
      type: object
      required:
      - fun
      properties:
        client:
          oneOf:
          - $ref: "#/components/schemas/Client"
            description: "`local` unless it is given."
          - type: "null"
        master:
          oneOf:
          - $ref: "#/components/schemas/MasterChoice"
          - type: "null"
        tgt:
          oneOf:
          - $ref: "#/components/schemas/Expression"
          - type: "null"
        tgt_type:
          $ref: "#/components/schemas/TargetType"
        fun:
          $ref: "#/components/schemas/Functions"
        arg:
          type: array
          items: {}
        kwarg:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
      additionalProperties: false
    Turn:
      type: object
      properties:
        steps:
          type: array
          items:
            $ref: "#/components/schemas/TurnStep"
          description: The steps before and after its job that have begun.
          default: []
        last_answer:
          type: string
          description: "Of a check that has not passed: what its last try returned, as text and cut short."
          default: null
        drained:
          type: boolean
          description: >-
            Its `before` has begun, and neither this job nor a later one has finished its
            `after`.
          default: false
        rolled_back:
          type: boolean
          description: Present once a rollback of the job has begun.
          default: null
    TurnStep:
      type: object
      required:
      - name
      - fun
      - status
      properties:
        name:
          type: string
          description: Such as `before[0]`.
        fun:
          type: string
        status:
          $ref: "#/components/schemas/ResultStatus"
          description: "`pending`, `succeeded` or `failed`."
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
            description: The step's own job.
          - type: "null"
        reason:
          type:
          - string
          - "null"
          description: Why it has failed.
    UnavailableMinion:
      type: object
      required:
      - minion
      - master
      - state
      properties:
        minion:
          type:
          - string
          - "null"
          description: "`null` if you may not know of it."
        master:
          $ref: "#/components/schemas/MasterName"
        state:
          $ref: "#/components/schemas/UnavailableState"
        jid:
          oneOf:
          - $ref: "#/components/schemas/Jid"
          - type: "null"
        user:
          type:
          - string
          - "null"
          description: Whose job that is, as `EAUTH:NAME`.
    UnavailableState:
      type: string
      enum:
      - at_work
      - drained
      - down
      - silent
      - unknown
    UnchangedStates:
      type: object
      required:
      - count
      - milliseconds
      properties:
        count:
          type: integer
          minimum: 0
        milliseconds:
          type: number
          format: double
          description: How long they took together.
    User:
      type: object
      description: Who someone is. The same name under another eauth is another user.
      required:
      - eauth
      - name
      properties:
        eauth:
          type: string
        name:
          type: string
    UserChange:
      type: object
      properties:
        perms:
          type:
          - array
          - "null"
          items: {}
        password:
          oneOf:
          - $ref: "#/components/schemas/Secret"
            description: It ends the user's sessions.
          - type: "null"
      additionalProperties: false
      examples:
      - perms:
        - test.*
    Waiting:
      type: object
      required:
      - tag
      - deadline
      properties:
        tag:
          type: string
          description: Of the event that it waits for.
        deadline:
          $ref: "#/components/schemas/Timestamp"
          description: When it fails, if none has come.
    WaitingJob:
      type: object
      required:
      - jid
      - user
      - since
      properties:
        jid:
          $ref: "#/components/schemas/Jid"
        user:
          type:
          - string
          - "null"
        since:
          $ref: "#/components/schemas/Timestamp"
    WaveGroup:
      allOf:
      - $ref: "#/components/schemas/SomeMinions"
      - type: object
        required:
        - wave
        - stage
        properties:
          wave:
            type:
            - integer
            - "null"
            description: "`null` for the minions that have not had a turn."
            minimum: 0
          stage:
            $ref: "#/components/schemas/MinionStage"
    Webhook:
      type: object
      required:
      - name
      - url
      - tags
      - match
      - format
      - user
      - eauth
      - saved_at
      - pending
      - dropped
      properties:
        name:
          type: string
        url:
          type: string
          description: Without its path, which is often a secret.
        tags:
          type: array
          items:
            type: string
        match:
          type: object
          additionalProperties: {}
          propertyNames:
            type: string
        format:
          $ref: "#/components/schemas/WebhookFormat"
        user:
          type: string
          description: Who saved it last. It carries what they may see.
        eauth:
          type: string
        saved_at:
          $ref: "#/components/schemas/Timestamp"
        disabled:
          type:
          - string
          - "null"
          description: Why it is off. Saving it turns it on.
        pending:
          type: integer
          format: int64
          description: How many deliveries wait.
        dropped:
          type: integer
          format: int64
          description: How many its backlog had no room for.
        secret:
          type:
          - string
          - "null"
          description: It signs each delivery. Only the reply that makes the webhook has it.
      examples:
      - name: failures
        url: https://chat.example.com/…
        tags:
        - saltgate/job/*/end
        match:
          status: failed
        format: text
        user: admin
        eauth: local
        saved_at: "2026-12-25T04:08:56.120000Z"
        pending: 0
        dropped: 0
    WebhookFormat:
      type: string
      enum:
      - event
      - text
    WebhookRequest:
      type: object
      required:
      - url
      - tags
      properties:
        url:
          type: string
        tags:
          type: array
          items:
            type: string
          description: Globs. An event with any of these tags is sent.
          maxItems: 100
          minItems: 1
        match:
          type: object
          description: Values that the event's data must have.
          additionalProperties: {}
          propertyNames:
            type: string
        format:
          $ref: "#/components/schemas/WebhookFormat"
      additionalProperties: false
      examples:
      - url: https://chat.example.com/hooks/x7k2
        tags:
        - saltgate/job/*/end
        match:
          status: failed
        format: text
  responses:
    Error400:
      description: The request cannot be read.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Bad Request
            status: 400
            code: malformed_request
            detail: "the body is not valid JSON: EOF while parsing a value at line 1 column 7"
    Error401:
      description: The credentials are missing, wrong, expired or revoked.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Unauthorized
            status: 401
            code: token_expired
            detail: the token has expired
    Error403:
      description: The caller may not do this.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Forbidden
            status: 403
            code: forbidden
            detail: file:webops may not run cmd.run on web1
    Error404:
      description: There is no such thing, or it is someone else's.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Not Found
            status: 404
            code: not_found
            detail: there is no job 20261225040856123456
    Error408:
      description: The body took too long to arrive.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Request Timeout
            status: 408
            code: request_timeout
            detail: the body did not arrive within 60 seconds
    Error409:
      description: The request is at odds with what is stored.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Conflict
            status: 409
            code: conflict
            detail: job 20261225040856123456 has its return already
    Error412:
      description: It has changed since you read it.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Precondition Failed
            status: 412
            code: changed_since
            detail: "If-Match: the rules have changed since you read them"
    Error413:
      description: The body is over the limit.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Payload Too Large
            status: 413
            code: body_too_large
            detail: the body is over the limit of 16777216 bytes
    Error415:
      description: The body is not JSON, YAML or a form.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Unsupported Media Type
            status: 415
            code: unsupported_media_type
            detail: "Content-Type: \"text/xml\" is not JSON, YAML or a form"
    Error422:
      description: A field or parameter is wrong, or no minion matches.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Unprocessable Entity
            status: 422
            code: invalid_request
            detail: "tgt: a string or a list of strings"
    Error429:
      description: A limit is reached. See `Retry-After`.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Too Many Requests
            status: 429
            code: too_many_calls
            detail: you have 2000 calls running, which is the most for one user
    Error503:
      description: A part is down or overloaded, and nothing was done. See `Retry-After`.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Service Unavailable
            status: 503
            code: master_unavailable
            detail: "the master is unavailable: connection refused"
    Error504:
      description: "The master did not answer: the call may have run."
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Gateway Timeout
            status: 504
            code: outcome_unknown
            detail: job 20261225040856123456 may or may not have started
    Error507:
      description: The job has started, and neither the store nor the spool took it.
      content:
        application/problem+json:
          schema:
            $ref: "#/components/schemas/Problem"
          example:
            type: about:blank
            title: Insufficient Storage
            status: 507
            code: not_stored
            detail: job 20261225040856123456 has started, and is not stored yet
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: A token from /v1/login, an API key or an OIDC token.
    x-auth-token:
      type: apiKey
      in: header
      name: X-Auth-Token
tags:
- name: session
  description: Log in and out.
- name: calls
  description: Start a job, and wait for it or not.
- name: jobs
  description: Look up, follow and cancel jobs.
- name: minions
  description: The fleet.
- name: events
  description: Follow and fire events.
- name: stacks
  description: Create, update and delete sets of dependent resources.
- name: rollouts
  description: Calls that go out in waves, or wait for an approval.
- name: rules
  description: Limits that hold for every call.
- name: actions
  description: Saved calls with parameters, and their schedules.
- name: webhooks
  description: Tell other systems of events. Each route takes the right `admin`.
- name: administration
  description: Users, API keys, sessions and the audit trail.
- name: salt-api
  description: The routes of salt-api's `rest_cherrypy`.
- name: operations
  description: Health, metrics, this reference and the console.
security:
- bearer: []
- x-auth-token: []
