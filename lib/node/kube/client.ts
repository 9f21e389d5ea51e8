import type { IncomingMessage } from 'node:http';
import { z } from 'zod';
import { parseOptions } from '../../common/options.js';
import { pause, withDeadline } from '../../common/time.js';
import { errorFromReply } from './api-error.js';
import { Connection } from './connection.js';
import { CredentialSource } from './credentials.js';
import { type Priority, Slots } from './slots.js';

/** How to reach the API server. */
export interface KubeClientOptions {
  /** A kubeconfig file. Default: `KUBECONFIG`, else the pod's service account, else `~/.kube/config`. */
  kubeconfig?: string;
  /** Default: the kubeconfig's current context. */
  context?: string;
  /** The most API calls in flight at once; watches and the lease are not counted. Default 16. */
  maxRequests?: number;
  /** The deadline of each call. Default 30. */
  requestTimeoutSeconds?: number;
}

export const kubeClientShape = {
  kubeconfig: z.string().min(1).optional(),
  context: z.string().min(1).optional(),
  maxRequests: z.number().int().min(1).default(16),
  requestTimeoutSeconds: z.number().positive().default(30),
};

export interface Call {
  signal?: AbortSignal;
  priority?: Priority;
  timeoutMs?: number;
}

const THROTTLED_TRIES = 3;
const LONGEST_WAIT_IN_PLACE_MS = 10_000;

function textOf(reply: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = '';
    reply
      .setEncoding('utf8')
      .on('data', (chunk: string) => (text += chunk))
      .on('end', () => resolve(text))
      .on('error', reject);
  });
}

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
 * a bound on calls in flight, and credentials that are read again every 10 s and after a 401. It connects on first use.
 */
export class KubeClient {
  /** @internal Called each time a call is repeated or given up for a passing reason. */
  onRetry: () => void = () => undefined;
  readonly #connection: Connection;
  readonly #slots: Slots;
  readonly #timeoutMs: number;

  constructor(options: KubeClientOptions = {}) {
    const { kubeconfig, context, maxRequests, requestTimeoutSeconds } = parseOptions(
      z.strictObject(kubeClientShape),
      options,
      'KubeClient',
    );
    this.#connection = new Connection(new CredentialSource(kubeconfig, context));
    this.#slots = new Slots(maxRequests);
    this.#timeoutMs = requestTimeoutSeconds * 1000;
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
    throw errorFromReply(reply.statusCode ?? 0, reply.headers, await textOf(reply));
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

  #request<T>(method: string, path: string, object: object | undefined, call: Call = {}): Promise<T> {
    const { signal, priority = 'work', timeoutMs = this.#timeoutMs } = call;
    const contentType = method === 'PATCH' ? 'application/strategic-merge-patch+json' : 'application/json';
    const body = object && JSON.stringify(object);
    const exchange = async (deadline: AbortSignal): Promise<[IncomingMessage, string]> => {
      const reply = await this.#connection.send({ method, path, contentType, body, signal: deadline });
      return [reply, await textOf(reply)];
    };
    // A throttled call waits in its slot, which slows the others as the server asked.
    return this.#slots.run(priority, signal, async () => {
      for (let tries = 1; ; tries += 1) {
        const [{ statusCode = 0, headers }, text] = await withDeadline(timeoutMs, signal, exchange).catch(
          (error: unknown) => {
            if (signal?.aborted) throw error;
            this.onRetry();
            this.dropIdleSockets();
            throw error;
          },
        );
        if (statusCode >= 200 && statusCode < 300) return parseReply<T>(text);
        if (statusCode === 429 || statusCode >= 500) this.onRetry();
        const error = errorFromReply(statusCode, headers, text);
        const waitMs = error.retryAfterMs ?? 1000;
        if (statusCode !== 429 || tries === THROTTLED_TRIES || waitMs > LONGEST_WAIT_IN_PLACE_MS) throw error;
        await pause(waitMs, signal);
      }
    });
  }
}
