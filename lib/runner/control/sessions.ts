import type { Duplex } from 'node:stream';
import { pause } from '../../common/time.js';
import type { TerminalSize } from '../../provider/index.js';
import type { Process } from '../process/launcher.js';
import { copyOutput } from '../process/output.js';
import { resizeTerminal } from '../process/terminal.js';
import type { ContainerRun, OutputListener } from '../supervisor/container-run.js';
import { FrameKind, type ControlFrame, frame, jsonOf, readFrame, send } from '../../pod-dir/control/frames.js';
import type { StreamChoice } from '../../pod-dir/control/messages.js';

/** While input is held back, only a write shows that the caller has gone. */
const PING_MS = 2000;
/** How long a command on a terminal waits to learn its size. */
const FIRST_SIZE_MS = 300;

/** The runner's end of an exec or attach. */
class Session {
  readonly #socket: Duplex;
  /** Resolves when the caller has gone. */
  readonly left: Promise<unknown>;
  #next: Promise<ControlFrame | undefined>;

  constructor(socket: Duplex) {
    this.#socket = socket;
    const timer = setInterval(() => {
      if (socket.writable && !socket.writableNeedDrain) socket.write(frame(FrameKind.ping));
    }, PING_MS);
    this.left = socket.destroyed ? Promise.resolve() : new Promise((resolve) => socket.once('close', resolve));
    void this.left.then(() => clearInterval(timer));
    this.#next = this.#read();
  }

  readonly output: OutputListener = (stream, chunk) => send(this.#socket, frame(FrameKind[stream], chunk));

  async firstSize(): Promise<TerminalSize | undefined> {
    const first = await Promise.race([this.#next, pause(FIRST_SIZE_MS)]);
    if (first?.kind !== FrameKind.resize) return undefined;
    this.#next = this.#read();
    return jsonOf(first);
  }

  /** Passes input and sizes to the process until the caller goes, which shows only if all it sent is read. */
  async feed(target: Process | undefined, { stdin, tty }: StreamChoice, onInputEnd?: () => void): Promise<void> {
    for (let next = await this.#next; next; next = await this.#read()) {
      if (!target) continue;
      if (next.kind === FrameKind.resize && tty) await resizeTerminal(target, jsonOf(next));
      if (next.kind !== FrameKind.stdin || !stdin || !target.stdin) continue;
      if (next.data.length === 0) onInputEnd?.();
      else await send(target.stdin, next.data);
    }
    this.#socket.destroy();
  }

  #read(): Promise<ControlFrame | undefined> {
    return readFrame(this.#socket).catch(() => undefined);
  }
}

/** Runs a command in the container for the caller on `socket`, and kills it if the caller goes. */
export async function exec(
  run: ContainerRun,
  request: StreamChoice & { command: string[] },
  socket: Duplex,
): Promise<number> {
  const { command, stdin, tty } = request;
  const session = new Session(socket);
  const started = await run.running
    .exec(command, { stdin, tty, size: tty ? await session.firstSize() : undefined })
    .catch((error: unknown) => {
      void session.feed(undefined, request);
      throw error;
    });
  void session.left.then(() => started.kill());
  void session.feed(started, request, () => started.stdin?.end());
  return copyOutput(started, session.output);
}

/** Joins the caller on `socket` to the container's own streams, until either goes. */
export async function attach(run: ContainerRun, request: StreamChoice, socket: Duplex): Promise<void> {
  const { spec, running } = run;
  const session = new Session(socket);
  const choice = { stdin: request.stdin && spec.stdin === true, tty: spec.tty === true };
  const endInput = (): void => {
    if (choice.stdin && spec.stdinOnce) running.stdin?.end();
  };
  run.listeners.add(session.output);
  void session.feed(running, choice, endInput);
  await Promise.race([run.ended, session.left]);
  run.listeners.delete(session.output);
  endInput();
}
