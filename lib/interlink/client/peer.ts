import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { PassThrough, type Readable } from 'node:stream';
import type { z } from 'zod';
import { withDeadline } from '../../common/time.js';
import type { Logger, LogOptions, Pod, PodRef, ResolvedPod } from '../../provider/index.js';
import { PeerConnection, type PeerRequest } from '../../link/client/connection.js';
import { readReply } from '../../link/client/http.js';
import { parsed, parseJson } from '../../link/input.js';
import { createRequest } from './create-request.js';
import type { InterlinkSettings } from './options.js';
import { PeerError, secretsOf } from './peer-error.js';
import { capacityOf, createdSchema, pingSchema, type Status, statusesSchema } from './replies.js';

/** An API server gives its plugin 120 s. */
const DEADLINE_MS = 130_000;
const CLOSING_MS = 3000;
const MAX_REPLY_BYTES = 64 * 1024 * 1024;

const json = (value: unknown): Buffer => Buffer.from(JSON.stringify(value));

function jsonIfAny(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * The routes of an interLink API server or plugin. Requests outlive their callers: an API server exits when an upload
 * is cut short, and the answer to a create is the only sure sign of a job.
 */
export class Peer {
  readonly #settings: InterlinkSettings;
  readonly #connection: PeerConnection;
  readonly #isApiServer: boolean;
  readonly #inFlight = new Set<Promise<unknown>>();
  readonly #closing = new AbortController();

  constructor(settings: InterlinkSettings, logger: Logger) {
    this.#settings = settings;
    setMaxListeners(0, this.#closing.signal);
    this.#isApiServer = settings.peer === 'api-server';
    this.#connection = new PeerConnection(
      `the interLink ${this.#isApiServer ? 'API server' : 'plugin'}`,
      { ...settings, emptyMeansNone: true },
      logger,
    );
  }

  /** Gives the job's id, if the plugin has one. */
  async create(pod: ResolvedPod): Promise<string | undefined> {
    const text = await this.#call(
      { method: 'POST', path: '/create', body: json(createRequest(pod, this.#settings)), once: true },
      pod,
    );
    return this.#read(createdSchema, text).PodJID;
  }

  async delete(pod: Pod): Promise<void> {
    await this.#call({ method: this.#isApiServer ? 'DELETE' : 'POST', path: '/delete', body: json(pod), once: true });
  }

  /** An API server asks its plugin only about pods whose phase says that they have not ended. */
  async status(pods: Pod[]): Promise<Status[]> {
    const body = json(
      pods.map((pod) => ({
        ...pod,
        status: { ...pod.status, phase: pod.status?.phase === 'Running' ? 'Running' : 'Pending' },
      })),
    );
    return this.#read(statusesSchema, await this.#call({ method: 'GET', path: '/status', body }));
  }

  /** Drops what an API server would answer when its plugin leaves the pod out. */
  async evict(uid: string): Promise<void> {
    if (this.#isApiServer) await this.#call({ method: 'POST', path: '/updateCache', body: Buffer.from(uid) });
  }

  /** Gives the capacity that the plugin reports. Any 200 is healthy, whatever its body. */
  async ping(): Promise<Record<string, string>> {
    const request: PeerRequest = this.#isApiServer
      ? { method: 'POST', path: '/pinglink' }
      : { method: 'GET', path: '/status', body: json([]) };
    const text = await this.#call(request).catch((error: unknown) => {
      if (error instanceof PeerError && error.isCrash) return '';
      throw error;
    });
    const { data } = pingSchema.safeParse(jsonIfAny(text));
    return data ? capacityOf(data) : {};
  }

  async logs(
    { uid, namespace, name }: PodRef,
    container: string,
    options: LogOptions,
    signal: AbortSignal,
  ): Promise<Readable> {
    const { tailLines, timestamps, follow, previous, sinceTime = null } = options;
    // Zero means all lines to a plugin, so one line is the nearest to none.
    const Tail = tailLines === undefined ? null : Math.max(1, tailLines);
    const Opts = {
      Tail,
      Bytes: null,
      LimitBytes: null,
      Timestamps: timestamps,
      Follow: follow,
      Previous: previous,
      SinceSeconds: null,
      SinceTime: sinceTime,
    };
    const body = json({ Namespace: namespace, PodUID: uid, PodName: name, ContainerName: container, Opts });
    const reply = await this.#accepted({ method: 'GET', path: '/getLogs', body, signal });
    const log = new PassThrough().on('error', () => undefined).once('close', () => reply.destroy());
    return reply
      .once('error', ({ message }) =>
        log.destroy(new Error(`the log from ${this.#connection.peer} broke off: ${message}`)),
      )
      .pipe(log);
  }

  async close(): Promise<void> {
    await withDeadline(CLOSING_MS, undefined, () => Promise.allSettled(this.#inFlight)).catch(() => undefined);
    this.#closing.abort(new Error('the provider is closed'));
    await this.#connection.close();
  }

  #read<T extends z.ZodType>(schema: T, text: string): z.output<T> {
    const what = `the reply of ${this.#connection.peer}`;
    return parsed(schema, parseJson(text, what), what);
  }

  #call(request: PeerRequest, about?: ResolvedPod): Promise<string> {
    const call = withDeadline(DEADLINE_MS, this.#closing.signal, async (signal) =>
      readReply(await this.#accepted({ ...request, signal }, about), MAX_REPLY_BYTES, this.#connection.peer),
    );
    this.#inFlight.add(call);
    return call.finally(() => this.#inFlight.delete(call));
  }

  async #accepted(request: PeerRequest, about?: ResolvedPod): Promise<IncomingMessage> {
    const { peer } = this.#connection;
    const reply = await this.#connection.request(request);
    if (reply.statusCode === 200) return reply;
    throw new PeerError(
      peer,
      reply.statusCode ?? 0,
      await readReply(reply, MAX_REPLY_BYTES, peer).catch(() => ''),
      about && secretsOf(about),
    );
  }
}
