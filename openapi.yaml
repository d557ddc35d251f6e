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
        With the master's `webhook_disable_auth` it takes no token.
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
      description: Any token will do, and none is needed with `--public-metrics`.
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
  /v1/events:
    get:
      tags:
      - events
      summary: Follow events
      description: >-
        Each `data:` is `{tag, data}`. A `saltgate/stream/gap` event says that some may
        be missing.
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
      - name: Last-Event-ID
        in: header
        description: Go on after this event.
        required: false
        schema:
          type: string
      responses:
        "200":
          description: The events that you may see.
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
      description: >-
        It takes the permission `@events`. On a Salt master the event goes onto the
        master's own bus, so reactors see it.
      operationId: fire_event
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
  /v1/jobs:
    get:
      tags:
      - jobs
      summary: List jobs, newest first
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
        description: The function's whole name.
        required: false
        schema:
          type: string
      - name: minion
        in: query
        description: A minion that was expected, or that answered.
        required: false
        schema:
          type: string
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
      responses:
        "200":
          description: A page of the jobs that you may see.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/JobPage"
              example:
                items:
                - jid: "20261225040856123456"
                  client: local
                  origin: api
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
      responses:
        "200":
          description: The job, ended or not.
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
                $ref: "#/components/schemas/EventPage"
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
  /v1/local:
    post:
      tags:
      - calls
      summary: Run a function on minions, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_local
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
          description: "The job so far: it has not ended within `wait`."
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
                perms:
                - .*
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
  /v1/minions:
    get:
      tags:
      - minions
      summary: List minions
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
        description: Show each minion's last job of this function.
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
                  accepted: true
                  last_seen: "2026-12-25T04:08:56.204800Z"
                  last_jobs:
                    test.ping:
                      jid: "20261225040856123456"
                      status: succeeded
                      ended_at: "2026-12-25T04:08:56.204800Z"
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
      responses:
        "200":
          description: The minion, with its last job for each function.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Minion"
              example:
                id: web1
                accepted: true
                last_seen: "2026-12-25T04:08:56.204800Z"
                last_jobs:
                  test.ping:
                    jid: "20261225040856123456"
                    status: succeeded
                    ended_at: "2026-12-25T04:08:56.204800Z"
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
  /v1/runner:
    post:
      tags:
      - calls
      summary: Run a runner on the master, and wait
      description: "It answers the moment that the job ends. With `Accept: text/event-stream` it streams the job's events instead, each return as it comes."
      operationId: run_runner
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
          description: "The job so far: it has not ended within `wait`."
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
      responses:
        "200":
          description: One item for each process of a job that you may see.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Running"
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
      responses:
        "200":
          description: A page of the stacks that you may see, but for those that are deleted.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/StackPage"
              example:
                items:
                - name: shop
                  status: CREATE_COMPLETE
                  user: admin
                  eauth: local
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
        description: Wait this many seconds at most for the end of a create or a delete.
        required: false
        schema:
          $ref: "#/components/schemas/Seconds"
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
        In the background, in reverse order. A create that is in progress is stopped first. For someone else's stack you
        need the right to make all of its calls.
      operationId: delete_stack
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
        example: shop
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
                $ref: "#/components/schemas/EventPage"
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
          description: "The job so far: it has not ended within `wait`."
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
    BatchSize:
      oneOf:
      - type: integer
        minimum: 1
      - type: string
        examples:
        - 25%
        pattern: ^[0-9.]+%?$
      description: A count, or a percentage.
    Client:
      type: string
      description: "Where a function runs: on minions (`local`), or on the master (`runner`, `wheel`)."
      enum:
      - local
      - runner
      - wheel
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
      additionalProperties: false
      examples:
      - username: admin
        password: correct horse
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
    EventPage:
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
      examples:
      - next: null
        items:
        - id: 00065b6f2a1c9d40c1d2e3f405162738
          tag: salt/job/20261225040856123456/ret/web1
          data:
            id: web1
            return: true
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
    Functions:
      oneOf:
      - type: string
      - type: array
        items:
          type: string
      description: >-
        One function, or several that a minion runs as one job. With several, `arg`
        holds a list for each.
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
    Identity:
      type: object
      required:
      - user
      - eauth
      - perms
      - expires_at
      properties:
        user:
          type: string
        eauth:
          type: string
        perms:
          type: array
          items: {}
          description: In the grammar of Salt's `external_auth`.
        expires_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: "`null` for an API key that never expires."
          - type: "null"
      examples:
      - user: webops
        eauth: pam
        perms:
        - web*:
          - test.*
        expires_at: "2026-12-25T16:08:56.000000Z"
    Jid:
      type: string
      description: "A job's id: 20 digits of UTC time, followed by `_PID` on a master with `unique_jid`. Jids sort by time."
      example: "20261225040856123456"
      pattern: ^[0-9]{20}(_[0-9]{1,10})?$
    Job:
      allOf:
      - $ref: "#/components/schemas/JobSummary"
      - type: object
        required:
        - results
        properties:
          results:
            type: object
            description: By minion. A runner's or a wheel's result stands under `master`.
            additionalProperties:
              $ref: "#/components/schemas/MinionResult"
            propertyNames:
              type: string
      examples:
      - jid: "20261225040856123456"
        client: local
        origin: api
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
          web1:
            status: succeeded
            return: true
            retcode: 0
            ended_at: "2026-12-25T04:08:56.204800Z"
    JobPage:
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
    JobStatus:
      type: string
      enum:
      - running
      - succeeded
      - failed
      - cancelled
    JobSummary:
      type: object
      description: A job without its results.
      required:
      - jid
      - client
      - origin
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
        origin:
          $ref: "#/components/schemas/Origin"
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
        status:
          $ref: "#/components/schemas/JobStatus"
        started_at:
          $ref: "#/components/schemas/Timestamp"
        ended_at:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
          - type: "null"
        counts:
          $ref: "#/components/schemas/Counts"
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
    LocalCall:
      type: object
      required:
      - tgt
      - fun
      properties:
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
            description: How many minions run it at a time.
          - type: "null"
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
            description: "For `local_batch`: a count, or a percentage."
          subset:
            description: "For `local_subset`: a count."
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
              description: "For `local_batch`: a count, or a percentage."
            subset:
              description: "For `local_subset`: a count."
            ret:
              type: string
              description: Returners that the minions send their returns to as well.
            metadata:
              type: object
    MasterCall:
      type: object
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
    Minion:
      type: object
      required:
      - id
      - accepted
      - last_seen
      - last_jobs
      properties:
        id:
          type: string
        accepted:
          type: boolean
          description: Whether the master has accepted its key. A masterless minion has none.
        last_seen:
          oneOf:
          - $ref: "#/components/schemas/Timestamp"
            description: When its latest stored return came.
          - type: "null"
        last_jobs:
          type: object
          description: >-
            By function, as far as you may see them. A list has only the function that it
            was asked for.
          additionalProperties:
            $ref: "#/components/schemas/LastJob"
          propertyNames:
            type: string
    MinionPage:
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
    MinionResult:
      type: object
      required:
      - status
      properties:
        status:
          $ref: "#/components/schemas/ResultStatus"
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
      additionalProperties: false
      examples:
      - tag: shop/approved
        data:
          by: ci
    Origin:
      type: string
      description: Where a job was started.
      enum:
      - api
      - master
      - minion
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
    Resource:
      type: object
      required:
      - status
      - depends_on
      properties:
        status:
          $ref: "#/components/schemas/StackStatus"
        reason:
          type: string
          description: Why it has failed, or what it waits for.
        jid:
          $ref: "#/components/schemas/Jid"
          description: The job of its latest create or delete.
        depends_on:
          type: array
          items:
            type: string
          description: With those that `get_attr` adds.
    ResultStatus:
      type: string
      enum:
      - pending
      - succeeded
      - failed
      - no_response
      - cancelled
    Running:
      type: object
      required:
      - items
      properties:
        items:
          type: array
          items:
            $ref: "#/components/schemas/Process"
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
      examples:
      - name: shop
        status: CREATE_COMPLETE
        user: admin
        eauth: local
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
      examples:
      - order:
        - - dir
        - - note
          - link
    StackOverview:
      type: object
      required:
      - name
      - status
      - user
      - eauth
      - created_at
      - updated_at
      - parameters
      - outputs
      properties:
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
    StackPage:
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
          type: object
          description: The page on stacks in the manual has its grammar.
          required:
          - resources
          properties:
            description:
              type: string
              description: For its readers.
            parameters:
              type: object
              description: "By name: `type`, `default`, `allowed_values`, `hidden`."
            resources:
              type: object
              description: "By name: `create`, `delete`, `depends_on`, `timeout`."
            outputs:
              type: object
              description: "By name: a value, which may use `get_attr`."
            rollback:
              type: boolean
              description: As the request's own.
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
  description: Create and delete sets of dependent resources.
- name: salt-api
  description: The routes of salt-api's `rest_cherrypy`.
- name: operations
  description: Health, metrics, this reference and the console.
security:
- bearer: []
- x-auth-token: []
