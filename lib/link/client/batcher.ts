import { randomUUID } from 'node:crypto';
import type { Context, Owner, PodReport } from '../../provider/index.js';
import { decodeError, type Invocation, MAX_CALLS_PER_BATCH, type ReplyLine } from '../protocol.js';
import { ByteBudget } from './byte-budget.js';
import { type PeerConnection, Refused } from './connection.js';
import { exchange } from './exchange.js';
import { Pacer } from './pacer.js';

/** Well under the 1 MiB that proxies often allow. A longer call travels alone. */
const BATCH_LENGTH = 512 * 1024;
/** Bounds the sockets. Past it, calls wait for a request to end. */
const MAX_REQUESTS = 512;
/** A call with more content waits for room in the budget, and is encoded only as it is sent. Others never wait. */
const LARGE_BYTES = 32 * 1024;
const BUDGET_BYTES = 2 * 1024 * 1024;
/** A large call that the executor has taken and not answered gives up its room after this long. */
const BUDGET_HOLD_MS = 1000;

/** A call as the batcher takes it. */
export interface OutgoingCall {
  /** Called each time the call is encoded. */
  invocation(): Invocation;
  /** The size of its files and variables. */
  contentBytes: number;
  ctx: Context;
  onReport?: (report: PodReport) => void;
}

interface PendingCall extends OutgoingCall {
  id: number;
  /** Undefined for a large call, whose text is never kept. */
  json: string | undefined;
  /** Whether it must have a request to itself. */
  isSolo: boolean;
  request?: OpenRequest;
  onAccepted?: () => void;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

interface OpenRequest {
  unanswered: Map<number, PendingCall>;
  controller: AbortController;
}

const isSame = (one: Owner, other: Owner): boolean => one.node === other.node && one.cluster === other.cluster;
const encode = (id: number, call: OutgoingCall): string => JSON.stringify({ id, ...call.invocation() });

/** Lets calls made at the same moment share a request. Each is answered, and can be cancelled, on its own. */
export class Batcher {
  readonly #connection: PeerConnection;
  readonly #heartbeatSeconds: number;
  readonly #onBreak: () => void;
  readonly #session = randomUUID();
  readonly #waiting = new Set<PendingCall>();
  /** Abandoned calls whose request goes on for the sake of others. */
  readonly #cancelled = new Set<PendingCall>();
  readonly #requests = new Set<OpenRequest>();
  readonly #pacer = new Pacer(() => this.#flush());
  readonly #budget = new ByteBudget(BUDGET_BYTES);
  #lastId = 0;
  #closed: Error | undefined;

  constructor(connection: PeerConnection, heartbeatSeconds: number, onBreak: () => void) {
    this.#connection = connection;
    this.#heartbeatSeconds = heartbeatSeconds;
    this.#onBreak = onBreak;
  }

  async call(call: OutgoingCall): Promise<unknown> {
    // Numbered before any wait, since the executor tells by the numbers that a delete has overtaken a create.
    this.#lastId += 1;
    const id = this.#lastId;
    if (call.contentBytes < LARGE_BYTES)
      return this.#enqueue({ ...call, id, json: encode(id, call), isSolo: call.onReport !== undefined });
    const release = await this.#budget.take(call.contentBytes, call.ctx.signal);
    let timer: NodeJS.Timeout | undefined;
    const onAccepted = (): void => {
      timer = setTimeout(release, BUDGET_HOLD_MS);
    };
    try {
      return await this.#enqueue({ ...call, id, json: undefined, isSolo: true, onAccepted });
    } finally {
      clearTimeout(timer);
      release();
    }
  }

  close(reason: Error): void {
    this.#closed = reason;
    this.#pacer.stop();
    for (const call of this.#waiting) call.reject(reason);
    this.#waiting.clear();
    this.#cancelled.clear();
    for (const { controller } of this.#requests) controller.abort(reason);
  }

  async #enqueue(fields: Omit<PendingCall, 'resolve' | 'reject'>): Promise<unknown> {
    const { signal } = fields.ctx;
    signal.throwIfAborted();
    if (this.#closed) throw this.#closed;
    let onAbort = (): void => undefined;
    try {
      return await new Promise((resolve, reject) => {
        const call: PendingCall = { ...fields, resolve, reject };
        onAbort = () => this.#abandon(call);
        signal.addEventListener('abort', onAbort);
        this.#waiting.add(call);
        this.#pacer.schedule();
      });
    } finally {
      signal.removeEventListener('abort', onAbort);
    }
  }

  #abandon(call: PendingCall): void {
    const { request } = call;
    call.reject(call.ctx.signal.reason);
    if (this.#waiting.delete(call) || !request?.unanswered.delete(call.id)) return;
    if (request.unanswered.size === 0) return request.controller.abort();
    this.#cancelled.add(call);
    this.#pacer.schedule();
  }

  #flush(): void {
    while (this.#requests.size < MAX_REQUESTS) {
      const [first] = this.#waiting.size > 0 ? this.#waiting : this.#cancelled;
      if (!first) return;
      const { owner } = first.ctx;
      void this.#post(owner, this.#takeWaiting(owner), this.#takeCancelled(owner));
    }
  }

  #takeWaiting(owner: Owner): PendingCall[] {
    const calls: PendingCall[] = [];
    let length = 0;
    for (const call of this.#waiting) {
      if (!isSame(call.ctx.owner, owner)) continue;
      length += call.json?.length ?? 0;
      if (calls.length > 0 && (call.isSolo || length > BATCH_LENGTH)) break;
      this.#waiting.delete(call);
      calls.push(call);
      if (calls.length === MAX_CALLS_PER_BATCH || call.isSolo) break;
    }
    return calls;
  }

  #takeCancelled(owner: Owner): number[] {
    const calls = [...this.#cancelled].filter((call) => isSame(call.ctx.owner, owner));
    for (const call of calls) this.#cancelled.delete(call);
    return calls.map(({ id }) => id);
  }

  #body(owner: Owner, calls: PendingCall[], cancel: number[]): Buffer {
    const head = JSON.stringify({ owner, session: this.#session, heartbeatSeconds: this.#heartbeatSeconds, cancel });
    const texts = calls.map((call) => call.json ?? encode(call.id, call));
    return Buffer.from(`${head.slice(0, -1)},"calls":[${texts.join()}]}`);
  }

  async #post(owner: Owner, calls: PendingCall[], cancel: number[]): Promise<void> {
    const unanswered = new Map(calls.map((call) => [call.id, call]));
    const request: OpenRequest = { unanswered, controller: new AbortController() };
    const settlePace = this.#pacer.sent(calls.length);
    for (const call of calls) call.request = request;
    this.#requests.add(request);
    try {
      await exchange(this.#connection, {
        body: () => this.#body(owner, calls, cancel),
        expectedBytes: calls.reduce((sum, call) => sum + (call.json?.length ?? (call.contentBytes * 4) / 3), 0),
        heartbeatSeconds: this.#heartbeatSeconds,
        controller: request.controller,
        onAccepted() {
          settlePace();
          for (const call of unanswered.values()) call.onAccepted?.();
        },
        onLine: (line) => deliver(line, unanswered),
      });
      if (unanswered.size > 0) throw new Error(`${this.#connection.peer} ended its reply without an answer`);
    } catch (error) {
      if (unanswered.size > 0) this.#onBreak();
      const mustSplit = error instanceof Refused && error.status === 413 && calls.length > 1;
      for (const call of unanswered.values()) {
        call.isSolo = true;
        if (mustSplit) this.#waiting.add(call);
        else call.reject(error);
      }
    } finally {
      settlePace();
      this.#requests.delete(request);
      if (this.#waiting.size + this.#cancelled.size > 0) this.#pacer.schedule();
    }
  }
}

function deliver({ id, event, report, result, error }: ReplyLine, unanswered: Map<number, PendingCall>): void {
  const call = unanswered.get(id);
  if (event) call?.ctx.event(event);
  if (report !== undefined) call?.onReport?.(report as PodReport);
  if (error === undefined && result === undefined) return;
  unanswered.delete(id);
  if (error) call?.reject(decodeError(error));
  else call?.resolve(result);
}
