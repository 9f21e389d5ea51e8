import type { Duplex, Readable } from 'node:stream';
import { silentLogger } from '../../common/logger.js';
import { parseOptions } from '../../common/options.js';
import { withDeadline } from '../../common/time.js';
import {
  type Context,
  type Feature,
  type ListContext,
  type LogOptions,
  type NodeStatus,
  type PodRef,
  type PodReport,
  type PodStats,
  type PodUpdate,
  type Provider,
  ProviderError,
  type ResolvedPod,
  type Streams,
} from '../../provider/index.js';
import type { CallSocket } from '../call-socket.js';
import { checked, parseJson } from '../input.js';
import {
  type CallMethod,
  CALLS,
  type Capabilities,
  capabilitiesSchema,
  encodeVolume,
  type Method,
  notSupported,
  type Params,
  PATHS,
  type Result,
  type StreamMethod,
  STREAMS,
} from '../protocol.js';
import { dialing } from './agents.js';
import { Batcher } from './batcher.js';
import { Connection, HANDSHAKE_MS, Refused } from './connection.js';
import { refusalOf } from './exchange.js';
import { readText } from './http.js';
import { remoteOptionsSchema, type RemoteProviderOptions } from './options.js';
import { SshExecutor } from './ssh.js';
import { openSocket, StreamCall } from './stream-call.js';

const MAX_CAPABILITIES_BYTES = 64 * 1024;

/** A `ResolvedPod` is a `PodRef` too, and its secrets must not travel with every call. */
const refOnly = ({ uid, namespace, name, pod }: PodRef): PodRef => ({ uid, namespace, name, pod });
const wantedOf = ({ stdin, stdout, stderr, resize }: Streams): Params<'attach'>['wanted'] => ({
  stdin: Boolean(stdin),
  stdout: Boolean(stdout),
  stderr: Boolean(stderr),
  tty: Boolean(resize),
});

/**
 * The provider that `serveProvider` offers somewhere else. It connects when first called, and again after any break.
 * A method that the executor's provider lacks throws `NotSupported`. A failure of the link is an ordinary error, and so is retried.
 */
export class RemoteProvider implements Provider {
  readonly #connection: Connection;
  readonly #ssh: SshExecutor | undefined;
  readonly #batcher: Batcher;
  readonly #heartbeatSeconds: number;
  readonly #channels = new Set<CallSocket>();
  readonly #closing = new AbortController();
  #known: Capabilities | undefined;
  #asking: Promise<Capabilities> | undefined;

  constructor({ logger = silentLogger, ...settings }: RemoteProviderOptions) {
    const {
      ssh,
      heartbeatSeconds,
      url = `ssh://${ssh?.host}`,
      ...options
    } = parseOptions(remoteOptionsSchema, settings, 'RemoteProvider');
    const started = (this.#ssh = ssh && new SshExecutor(ssh, heartbeatSeconds, logger));
    this.#heartbeatSeconds = heartbeatSeconds;
    this.#connection = new Connection(
      'the executor',
      { ...options, url },
      logger,
      started && dialing(async () => (await started.ready()).open()),
    );
    this.#batcher = new Batcher(this.#connection, heartbeatSeconds, () => (this.#known = undefined));
  }

  /** Throws `Rejected` for a pod that is larger than the executor, or a proxy before it, accepts. */
  async createPod(pod: ResolvedPod, ctx: Context): Promise<void> {
    try {
      await this.#call('createPod', { pod: { ...pod, volumes: pod.volumes.map(encodeVolume) } }, ctx);
    } catch (error) {
      if (!(error instanceof Refused) || error.status !== 413) throw error;
      throw new ProviderError(
        'Rejected',
        `the pod with its Secrets and ConfigMaps is too large for the link: ${error.message}`,
        { reason: 'PodTooLarge' },
      );
    }
  }

  async deletePod(pod: PodRef, ctx: Context): Promise<void> {
    await this.#call('deletePod', { pod: refOnly(pod) }, ctx);
  }

  /** The executor's provider gets `handedOver` without the Pods themselves. */
  listPods(ctx: ListContext): Promise<PodReport[]> {
    return this.#call(
      'listPods',
      { handedOver: ctx.handedOver.map(({ uid, namespace, name }) => ({ uid, namespace, name })) },
      ctx,
    );
  }

  async features(ctx: Context): Promise<Feature[]> {
    return (await this.#call('features', {}, ctx)) as Feature[];
  }

  async stopPod(pod: PodRef, graceSeconds: number, ctx: Context): Promise<void> {
    await this.#call('stopPod', { pod: refOnly(pod), graceSeconds }, ctx);
  }

  async updatePod(pod: PodRef, update: PodUpdate, ctx: Context): Promise<void> {
    await this.#call(
      'updatePod',
      { pod: refOnly(pod), update: { ...update, volumes: update.volumes.map(encodeVolume) } },
      ctx,
    );
  }

  async watchPods(report: (report: PodReport) => void, ctx: Context): Promise<void> {
    try {
      await this.#call('watchPods', {}, ctx, report);
    } catch (error) {
      if (!ctx.signal.aborted) throw error;
    }
  }

  nodeStatus(ctx: Context): Promise<NodeStatus> {
    return this.#call('nodeStatus', {}, ctx);
  }

  stats(ctx: Context): Promise<PodStats[]> {
    return this.#call('stats', {}, ctx);
  }

  async logs(pod: PodRef, container: string, options: LogOptions, ctx: Context): Promise<Readable> {
    return (await this.#stream('logs', { pod: refOnly(pod), container, options }, ctx)).data('in');
  }

  async exec(pod: PodRef, container: string, command: string[], streams: Streams, ctx: Context): Promise<number> {
    const call = await this.#stream('exec', { pod: refOnly(pod), container, command, wanted: wantedOf(streams) }, ctx);
    return checked(STREAMS.exec.result, await call.join(streams), 'the exit code');
  }

  async attach(pod: PodRef, container: string, streams: Streams, ctx: Context): Promise<void> {
    await (
      await this.#stream('attach', { pod: refOnly(pod), container, wanted: wantedOf(streams) }, ctx)
    ).join(streams);
  }

  async portForward(pod: PodRef, port: number, ctx: Context): Promise<Duplex> {
    return (await this.#stream('portForward', { pod: refOnly(pod), port }, ctx)).data('both');
  }

  /** Fails the calls in flight and ends every connection, and an executor that was started over SSH. */
  async close(): Promise<void> {
    const reason = new Error('the provider is closed');
    this.#closing.abort(reason);
    this.#batcher.close(reason);
    for (const channel of this.#channels) channel.destroy(reason);
    await this.#connection.close();
    await this.#ssh?.close();
  }

  /** @internal What the executor offers at this moment. */
  capabilities(): Promise<Capabilities> {
    const connection = this.#connection;
    const ask = async (signal: AbortSignal): Promise<Capabilities> => {
      const reply = await connection.request({ method: 'GET', path: PATHS.capabilities, signal });
      if (reply.statusCode !== 200) throw await refusalOf(reply, connection.peer);
      const what = `the reply of ${connection.peer}`;
      return (this.#known = checked(
        capabilitiesSchema,
        parseJson(await readText(reply, MAX_CAPABILITIES_BYTES, connection.peer), what),
        what,
      ));
    };
    const bounded = (): Promise<Capabilities> => withDeadline(HANDSHAKE_MS, this.#closing.signal, ask);
    // A login may take longer than a reply, and has a deadline of its own.
    return (this.#asking ??= (this.#ssh?.ready().then(bounded) ?? bounded()).finally(() => (this.#asking = undefined)));
  }

  /** What is known may say that the executor has a method, but never that it lacks one: it may have been upgraded since. */
  async #require(method: Method, { signal }: Context): Promise<void> {
    if (!this.#known?.methods.includes(method)) {
      const { methods } = await withDeadline(Infinity, signal, () => this.capabilities());
      if (!methods.includes(method)) throw notSupported(method);
    }
    this.#closing.signal.throwIfAborted();
  }

  async #call<M extends CallMethod>(
    method: M,
    params: Params<M>,
    ctx: Context,
    onReport?: (report: PodReport) => void,
  ): Promise<Result<M>> {
    await this.#require(method, ctx);
    const result = await this.#batcher.call(method, params, ctx, onReport);
    return checked(CALLS[method].result, result, `the executor's answer to ${method}`) as Result<M>;
  }

  async #stream<M extends StreamMethod>(method: M, params: Params<M>, ctx: Context): Promise<StreamCall> {
    const heartbeatSeconds = this.#heartbeatSeconds;
    await this.#require(method, ctx);
    const socket = await openSocket(this.#connection, ctx.signal);
    const call = new StreamCall(socket, ctx, { owner: ctx.owner, heartbeatSeconds, method, params });
    this.#channels.add(call.channel);
    socket.once('close', () => this.#channels.delete(call.channel));
    return call;
  }
}
