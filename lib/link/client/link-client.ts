import { setMaxListeners } from 'node:events';
import { context, propagation } from '@opentelemetry/api';
import type { z } from 'zod';
import { untilAborted, withDeadline } from '../../common/time.js';
import { type Context, type Logger, type PodReport, ProviderError, type Streams } from '../../provider/index.js';
import type { CallSocket } from '../call-socket.js';
import { checked, parseJson } from '../input.js';
import type { Method } from '../methods.js';
import { METRICS_TYPE } from '../../common/provider-metrics.js';
import { type Capabilities, capabilitiesSchema, type Invocation, notSupported, PATHS } from '../protocol.js';
import { dialing } from './agents.js';
import { Batcher, type OutgoingCall } from './batcher.js';
import { HANDSHAKE_MS, PeerConnection, Refused } from './connection.js';
import { refusalOf } from './exchange.js';
import { readReply } from './http.js';
import type { remoteOptionsSchema } from './options.js';
import { SshExecutor } from './ssh.js';
import { openSocket, StreamCall } from './stream-call.js';

const MAX_CAPABILITIES_BYTES = 64 * 1024;
const MAX_METRICS_BYTES = 4 * 1024 * 1024;

/** Undefined unless the host program has installed OpenTelemetry and a span is active. */
function activeTrace(): Invocation['trace'] {
  const carrier = {};
  propagation.inject(context.active(), carrier);
  return Object.keys(carrier).length > 0 ? carrier : undefined;
}

/** A pod that the executor, or a proxy before it, finds too large will never fit. */
function asRejection(error: unknown): unknown {
  if (!(error instanceof Refused) || error.status !== 413) return error;
  const message = `the pod with its Secrets and ConfigMaps is too large for the link: ${error.message}`;
  return new ProviderError('Rejected', message, { reason: 'PodTooLarge' });
}

/** The node's end of the link: it carries a call of any method in the table. */
export class LinkClient {
  readonly #connection: PeerConnection;
  readonly #ssh: SshExecutor | undefined;
  readonly #batcher: Batcher;
  readonly #heartbeatSeconds: number;
  readonly #sockets = new Set<CallSocket>();
  readonly #closing = new AbortController();
  #known: Capabilities | undefined;
  #asking: Promise<Capabilities> | undefined;

  constructor(settings: z.output<typeof remoteOptionsSchema>, logger: Logger) {
    const { ssh, heartbeatSeconds, url = `ssh://${ssh?.host}`, ...options } = settings;
    const overSsh = ssh && new SshExecutor(ssh, heartbeatSeconds, logger);
    const agent = overSsh && dialing(async () => (await overSsh.ready()).open());
    this.#ssh = overSsh;
    this.#heartbeatSeconds = heartbeatSeconds;
    this.#connection = new PeerConnection('the executor', { ...options, url }, logger, agent);
    this.#batcher = new Batcher(this.#connection, heartbeatSeconds, () => {
      this.#known = undefined;
    });
    setMaxListeners(0, this.#closing.signal);
  }

  /** `args` are the method's own. The last is the context, and before it come any callback or streams. */
  async call(method: Method, args: unknown[]): Promise<unknown> {
    const ctx = args.at(-1) as Context;
    const trace = activeTrace();
    const call: OutgoingCall = {
      invocation: () => ({ method: method.name, params: method.send(...args), backend: ctx.backend, trace }),
      contentBytes: method.bytes?.(...args) ?? 0,
      ctx,
    };
    try {
      await this.#require(method.name, ctx.signal);
      return await this.#carry(method, call, args.at(-2));
    } catch (error) {
      if (method.transport === 'watch' && ctx.signal.aborted) return undefined;
      throw method.name === 'createPod' ? asRejection(error) : error;
    }
  }

  /** What the executor offers at this moment. */
  capabilities(): Promise<Capabilities> {
    this.#asking ??= this.#askForCapabilities().finally(() => {
      this.#asking = undefined;
    });
    return this.#asking;
  }

  /** An executor of 0.1.0 has none. */
  async metrics(signal: AbortSignal): Promise<string> {
    const { peer } = this.#connection;
    const reply = await this.#connection.request({ method: 'GET', path: PATHS.metrics, signal });
    if (reply.statusCode !== 200 && reply.statusCode !== 404) throw await refusalOf(reply, peer);
    const text = await readReply(reply, MAX_METRICS_BYTES, peer);
    // A proxy's own page would make a scraper drop the node's series too.
    return reply.headers['content-type'] === METRICS_TYPE ? text : '';
  }

  async close(): Promise<void> {
    const reason = new Error('the provider is closed');
    this.#closing.abort(reason);
    this.#batcher.close(reason);
    for (const socket of this.#sockets) socket.destroy(reason);
    await this.#connection.close();
    await this.#ssh?.close();
  }

  async #carry(
    { name, transport, result, accepted = result }: Method,
    call: OutgoingCall,
    local: unknown,
  ): Promise<unknown> {
    const checkedResult = (value: unknown): unknown =>
      accepted && checked(accepted, value, `the executor's answer to ${name}`);
    switch (transport) {
      case 'call':
        return checkedResult(await this.#batcher.call(call));
      case 'watch':
        return checkedResult(await this.#batcher.call({ ...call, onReport: local as (report: PodReport) => void }));
      case 'command':
        return checkedResult(await (await this.#open(call)).join(local as Streams));
      default:
        return (await this.#open(call)).data(transport === 'duplex' ? 'both' : 'in');
    }
  }

  async #askForCapabilities(): Promise<Capabilities> {
    const { peer } = this.#connection;
    // A login may take longer than a reply, and has a deadline of its own.
    await this.#ssh?.ready();
    const text = await withDeadline(HANDSHAKE_MS, this.#closing.signal, async (signal) => {
      const reply = await this.#connection.request({ method: 'GET', path: PATHS.capabilities, signal });
      if (reply.statusCode !== 200) throw await refusalOf(reply, peer);
      return readReply(reply, MAX_CAPABILITIES_BYTES, peer);
    });
    const what = `the reply of ${peer}`;
    this.#known = checked(capabilitiesSchema, parseJson(text, what), what);
    return this.#known;
  }

  /** What is known may say that the executor has a method, but never that it lacks one: it may have been upgraded. */
  async #require(name: string, signal: AbortSignal): Promise<void> {
    if (!this.#known?.methods.includes(name)) {
      const { methods } = await untilAborted(signal, () => this.capabilities());
      if (!methods.includes(name)) throw notSupported(name);
    }
    this.#closing.signal.throwIfAborted();
  }

  async #open(call: OutgoingCall): Promise<StreamCall> {
    const { ctx } = call;
    const open = { ...call.invocation(), owner: ctx.owner, heartbeatSeconds: this.#heartbeatSeconds };
    const webSocket = await openSocket(this.#connection, ctx.signal);
    const stream = new StreamCall(webSocket, ctx, open);
    this.#sockets.add(stream.socket);
    webSocket.once('close', () => this.#sockets.delete(stream.socket));
    return stream;
  }
}
