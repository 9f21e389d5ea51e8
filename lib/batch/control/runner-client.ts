import type { Duplex, Readable } from 'node:stream';
import { type ContainerStats, ProviderError, type Streams } from '../../provider/index.js';
import { untilAborted } from '../../common/time.js';
import type { Endpoint } from '../../pod-dir/format.js';
import { FrameKind, frame, jsonFrame, jsonOf, readFrames, send } from '../../pod-dir/control/frames.js';
import type { ControlReply, ControlRequest, StreamChoice } from '../../pod-dir/control/messages.js';
import { dial } from '../../pod-dir/control/secure-socket.js';

const ANSWER_MS = 10_000;

const choiceOf = (streams: Streams): StreamChoice => ({
  stdin: streams.stdin !== undefined,
  tty: streams.resize !== undefined,
});

/** Passes output on until the reply comes. */
async function awaitReply(socket: Duplex, { stdout, stderr }: Streams = {}): Promise<ControlReply> {
  for await (const next of readFrames(socket)) {
    if (next.kind === FrameKind.stdout && stdout) await send(stdout, next.data);
    if (next.kind === FrameKind.stderr && stderr) await send(stderr, next.data);
    if (next.kind !== FrameKind.message) continue;
    const { error, ...reply } = jsonOf<ControlReply>(next);
    if (error) throw error.code ? new ProviderError(error.code, error.message) : new Error(error.message);
    return reply;
  }
  throw new Error("the connection to the pod's runner was lost");
}

/** Sends what a stream gives, at the pace of the socket, until the socket closes. The stream stays the caller's. */
function forward<T>(source: Readable, socket: Duplex, toFrame: (chunk: T) => Buffer): void {
  const onData = (chunk: T): void => {
    source.pause();
    void send(socket, toFrame(chunk)).then(() => source.resume());
  };
  source.on('data', onData).resume();
  socket.once('close', () => source.off('data', onData));
}

function sendInput(socket: Duplex, { stdin, resize }: Streams): void {
  if (resize) forward(resize, socket, (size) => jsonFrame(size, FrameKind.resize));
  if (!stdin) return;
  const end = (): void => void send(socket, frame(FrameKind.stdin));
  forward(stdin, socket, (chunk: Buffer) =>
    frame(chunk.length > 0 ? FrameKind.stdin : FrameKind.ping, Buffer.from(chunk)),
  );
  if (stdin.readableEnded) end();
  else stdin.once('end', end);
}

/** Calls one runner. Each call has a connection of its own. */
export class RunnerClient {
  readonly #endpoint: Endpoint;
  readonly #key: string;

  constructor(endpoint: Endpoint, key: string) {
    this.#endpoint = endpoint;
    this.#key = key;
  }

  /** Has the runner read its directory now. */
  async refresh(): Promise<void> {
    (await this.#ask({ do: 'refresh' })).socket.destroy();
  }

  async stop(graceSeconds: number): Promise<void> {
    (await this.#ask({ do: 'stop', graceSeconds })).socket.destroy();
  }

  /** Has the runner kill its containers, and waits until they are gone. */
  async abandon(): Promise<void> {
    (await this.#ask({ do: 'abandon' })).socket.destroy();
  }

  async stats(): Promise<ContainerStats[]> {
    const { socket, reply } = await this.#ask({ do: 'stats' });
    socket.destroy();
    return reply.stats ?? [];
  }

  async portForward(port: number): Promise<Duplex> {
    return (await this.#ask({ do: 'portForward', port })).socket;
  }

  /** Opens a stream of plain bytes to the pod's network. */
  async network(): Promise<Duplex> {
    return (await this.#ask({ do: 'network' })).socket;
  }

  async exec(container: string, command: string[], streams: Streams, signal: AbortSignal): Promise<number> {
    const { exitCode } = await this.#stream({ do: 'exec', container, command, ...choiceOf(streams) }, streams, signal);
    if (exitCode === undefined) throw new Error("the pod's runner gave no exit code");
    return exitCode;
  }

  async attach(container: string, streams: Streams, signal: AbortSignal): Promise<void> {
    await this.#stream({ do: 'attach', container, ...choiceOf(streams) }, streams, signal).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
  }

  async #ask(request: ControlRequest): Promise<{ socket: Duplex; reply: ControlReply }> {
    const socket = await dial(this.#endpoint, this.#key);
    const timer = setTimeout(() => socket.destroy(), ANSWER_MS);
    try {
      socket.write(jsonFrame(request));
      return { socket, reply: await awaitReply(socket) };
    } catch (error) {
      socket.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async #stream(request: ControlRequest, streams: Streams, signal: AbortSignal): Promise<ControlReply> {
    const socket = await dial(this.#endpoint, this.#key);
    try {
      signal.throwIfAborted();
      socket.write(jsonFrame(request));
      sendInput(socket, streams);
      return await untilAborted(signal, awaitReply(socket, streams));
    } finally {
      socket.destroy();
    }
  }
}
