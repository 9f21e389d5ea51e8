import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import type { Configuration, KubeConfig } from '@kubernetes/client-node';
import { z } from 'zod';
import { readText } from '../../common/body.js';
import { parseOptions } from '../../common/options.js';
import { pause, withDeadline } from '../../common/time.js';
import type { Clientset } from '../../provider/index.js';
import { type ApiError, errorFromReply } from './api-error.js';
import { ApiConnection, type RawRequest } from './connection.js';
import { CredentialSource } from './credentials.js';
import { type Priority, Slots } from './slots.js';
import { configurationFor, type WholeReply } from './typed-api.js';

/** How to reach the API server. */
export interface KubeClientOptions {
  /**
   * The path of a kubeconfig file, or a `KubeConfig` of @kubernetes/client-node.
   * Default: `KUBECONFIG`, else the pod's service account, else `~/.kube/config`.
   */
  kubeconfig?: string | KubeConfig;
  /** Default: the kubeconfig's current context. */
  context?: string;
  /** The most API calls in flight at once; watches and the lease are not counted. Default 16. */
  maxRequests?: number;
  /** The deadline of each call. Default 30. */
  requestTimeoutSeconds?: number;
}

const KUBECONFIG_TEXT = /[\r\n]|^\s*\{/;
const NOT_A_PATH = "expected a file's path, not its text; in code, pass a KubeConfig that has loaded the text";

/** It goes by a method, since the caller may have another copy of that package. */
const isKubeConfig = (value: unknown): boolean =>
  typeof (value as Partial<KubeConfig> | null | undefined)?.applyToHTTPSOptions === 'function';
const isPath = (value: unknown): boolean => typeof value === 'string' && value !== '' && !KUBECONFIG_TEXT.test(value);

/** The settings that a configuration file can hold. */
export const kubeClientShape = {
  kubeconfig: z.string().min(1).refine(isPath, NOT_A_PATH).optional(),
  context: z.string().min(1).optional(),
  maxRequests: z.number().int().min(1).default(16),
  requestTimeoutSeconds: z.number().positive().default(30),
};

/** The `kubeconfig` option as code may give it. */
export const kubeconfigOption = z
  .custom<string | KubeConfig>((value) => isPath(value) || isKubeConfig(value), {
    error: ({ input }) => (input && typeof input === 'string' ? NOT_A_PATH : "expected a file's path or a KubeConfig"),
  })
  .optional();

const optionsSchema = z.strictObject({ ...kubeClientShape, kubeconfig: kubeconfigOption });

/** How one request to the API server is made. */
export interface Call {
  signal?: AbortSignal;
  priority?: Priority;
  timeoutMs?: number;
}

const THROTTLED_TRIES = 3;
/** Every user may review their own identity and rights. */
const OPEN_TO_ALL = /^\/apis\/auth\w+\.k8s\.io\/v1\/selfsubject/;
const LONGEST_WAIT_IN_PLACE_MS = 10_000;

/** JSON.parse quotes its input when it fails, and that input can be a Secret. */
export function parseReply<T>(text: string): T {
  try {
    return JSON.parse(text) as T;
  } catch {
    throw new Error('the API server sent something that is not JSON');
  }
}

/**
 * The connection to the API server that the controllers share: one keep-alive pool, a deadline on every call,
 * a bound on calls in flight, and credentials that are read again every 10 s and after a 401.
 * It connects on first use.
 */
export class KubeClient implements Clientset {
  /** @internal Called each time a call is repeated or given up for a passing reason. */
  onRetry: () => void = () => undefined;
  readonly #connection: ApiConnection;
  readonly #slots: Slots;
  readonly #timeoutMs: number;

  constructor(options: KubeClientOptions = {}) {
    const { kubeconfig, context, maxRequests, requestTimeoutSeconds } = parseOptions(
      optionsSchema,
      options,
      'KubeClient',
    );
    this.#connection = new ApiConnection(new CredentialSource(kubeconfig, context));
    this.#slots = new Slots(maxRequests);
    this.#timeoutMs = requestTimeoutSeconds * 1000;
  }

  /**
   * One of the typed APIs of @kubernetes/client-node, on this client's credentials, sockets and deadline.
   *
   * ```ts
   * const core = await client.api(CoreV1Api);
   * const { items } = await core.listNamespacedPod({ namespace: 'default' });
   * ```
   */
  async api<Api>(apiClass: new (configuration: Configuration) => Api): Promise<Api> {
    if (typeof apiClass !== 'function') throw new TypeError('KubeClient.api: expected a class such as CoreV1Api');
    return new apiClass(await configurationFor((request) => this.#send(request, {})));
  }

  /** Closes its sockets. Stop whatever uses it first. */
  close(): void {
    this.#connection.close();
  }

  /** @internal Objects are plain JSON both ways; a refusal is an `ApiError`. */
  get<T>(path: string, call?: Call): Promise<T> {
    return this.#request('GET', path, undefined, call);
  }

  /** @internal */
  create<T>(path: string, body: object, call?: Call): Promise<T> {
    return this.#request('POST', path, body, call);
  }

  /** @internal */
  replace<T>(path: string, body: object, call?: Call): Promise<T> {
    return this.#request('PUT', path, body, call);
  }

  /** @internal A strategic merge patch. */
  patch<T>(path: string, body: object, call?: Call): Promise<T> {
    return this.#request('PATCH', path, body, call);
  }

  /** @internal */
  delete<T>(path: string, deleteOptions: object = {}, call?: Call): Promise<T> {
    return this.#request('DELETE', path, deleteOptions, call);
  }

  /** @internal A GET whose reply has no deadline. */
  async stream(path: string, signal: AbortSignal): Promise<IncomingMessage> {
    const reply = await this.#connection.send({ method: 'GET', path, signal });
    if (reply.statusCode === 200) return reply;
    throw this.#refusal(path, reply.statusCode ?? 0, reply.headers, await readText(reply));
  }

  /** @internal The API server's address, and the PEM that vouches for it. */
  async cluster(): Promise<{ server: URL; ca: string | undefined }> {
    const { server, tls } = await this.#connection.credentials();
    return { server, ca: tls.ca?.toString() };
  }

  /** @internal */
  dropIdleSockets(): void {
    this.#connection.dropIdleSockets();
  }

  /** @internal */
  quietForMs(): number {
    return this.#slots.quietForMs();
  }

  /** @internal Whether calls are waiting for others to end. */
  isBackedUp(): boolean {
    return this.#slots.isBackedUp();
  }

  async #request<T>(method: string, path: string, object: object | undefined, call: Call = {}): Promise<T> {
    const type = method === 'PATCH' ? 'application/strategic-merge-patch+json' : 'application/json';
    const content = object && { headers: { 'Content-Type': type }, body: JSON.stringify(object) };
    const { status, headers, text } = await this.#send({ method, path, ...content }, call);
    if (status < 200 || status >= 300) throw this.#refusal(path, status, headers, text);
    return parseReply<T>(text);
  }

  /** A server that is starting denies everything. Callers must try again, and not conclude that they lack a right. */
  #refusal(path: string, status: number, headers: IncomingHttpHeaders, text: string): ApiError {
    const isStarting = status === 403 && (this.#connection.isStarting() || OPEN_TO_ALL.test(path));
    return errorFromReply(isStarting ? 503 : status, headers, text);
  }

  /** A throttled call waits in its slot, which slows the others as the server asked. */
  #send(request: Omit<RawRequest, 'signal'>, call: Call): Promise<WholeReply> {
    const { signal, priority = 'work' } = call;
    return this.#slots.run(priority, signal, async () => {
      for (let tries = 1; ; tries += 1) {
        const reply = await this.#exchange(request, call);
        if (reply.status === 429 || reply.status >= 500) this.onRetry();
        if (reply.status !== 429 || tries === THROTTLED_TRIES) return reply;
        const waitMs = errorFromReply(reply.status, reply.headers, reply.text).retryAfterMs ?? 1000;
        if (waitMs > LONGEST_WAIT_IN_PLACE_MS) return reply;
        await pause(waitMs, signal);
      }
    });
  }

  async #exchange(request: Omit<RawRequest, 'signal'>, call: Call): Promise<WholeReply> {
    try {
      return await withDeadline(call.timeoutMs ?? this.#timeoutMs, call.signal, async (signal) => {
        const reply = await this.#connection.send({ ...request, signal });
        return { status: reply.statusCode ?? 0, headers: reply.headers, text: await readText(reply) };
      });
    } catch (error) {
      if (call.signal?.aborted) throw error;
      this.onRetry();
      this.dropIdleSockets();
      throw error;
    }
  }
}

/** The `client` option. It goes by a method, so that two copies of the library agree. */
export const clientOption = z.custom<KubeClient>(
  (value) => typeof (value as Partial<KubeClient> | null | undefined)?.create === 'function',
  'expected a KubeClient; make one with new KubeClient({ kubeconfig }), which also takes a KubeConfig',
);
