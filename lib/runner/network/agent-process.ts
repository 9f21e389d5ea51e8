import { type ChildProcess, spawn } from 'node:child_process';
import { Socket } from 'node:net';
import type { AgentMessage, AgentNews, AgentOrder } from './agent-messages.js';
import { toolPath } from './devices.js';

const COMPLAINT_CHARS = 500;
/** An agent keeps almost nothing, so it can do with a small heap. */
const NODE_FLAGS = ['--max-semi-space-size=1'];

interface Pending {
  resolve(socket: Socket | undefined): void;
  reject(error: Error): void;
}

/** Resolves when the process has ended, with its last words or else how it ended. */
export function endingOf(child: ChildProcess): Promise<string> {
  let complaint = '';
  child.stderr?.on('data', (chunk: Buffer) => {
    complaint = (complaint + chunk.toString()).slice(-COMPLAINT_CHARS);
  });
  return new Promise((resolve) => {
    child.on('error', (error) => resolve(error.message));
    child.on('close', (code, signal) => resolve(complaint.trim() || (signal ?? `exit code ${code}`)));
  });
}

/** The runner's handle on an agent. */
export class AgentProcess {
  readonly #child: ChildProcess;
  readonly #pending = new Map<number, Pending>();
  #lastId = 0;
  #failure: Error | undefined;
  readonly ended: Promise<string>;

  /** `enter` is the command that starts a program in the agent's namespace. */
  constructor(enter: string[], onNews: (news: AgentNews) => void = () => undefined) {
    const [program, ...args] = [...enter, process.execPath, ...NODE_FLAGS, process.argv[1] ?? '', '--network-agent'];
    this.#child = spawn(program, args, {
      cwd: '/',
      env: { PATH: toolPath() },
      stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
    });
    this.#child.on('message', (message: AgentMessage, handle) => {
      if (message.is === 'done') this.#settle(message.id, message.error, handle);
      else onNews(message);
    });
    this.ended = endingOf(this.#child);
    void this.ended.then((ending) => {
      this.#failure = new Error(`the network's agent has ended: ${ending}`);
      for (const pending of this.#pending.values()) pending.reject(this.#failure);
    });
  }

  ask(order: AgentOrder): Promise<Socket | undefined> {
    return new Promise((resolve, reject) => {
      if (this.#failure) return reject(this.#failure);
      this.#lastId += 1;
      this.#pending.set(this.#lastId, { resolve, reject });
      this.#child.send({ ...order, id: this.#lastId }, () => undefined);
    });
  }

  async socketFrom(order: AgentOrder): Promise<Socket> {
    const socket = await this.ask(order);
    if (!socket) throw new Error('the connection was lost, or the runner has too many open files');
    return socket;
  }

  stop(): void {
    this.#child.kill('SIGKILL');
  }

  #settle(id: number, error: string | undefined, handle: unknown): void {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    if (error !== undefined) return pending?.reject(new Error(error));
    if (!(handle instanceof Socket)) return pending?.resolve(undefined);
    handle.allowHalfOpen = true;
    pending?.resolve(handle.on('error', () => undefined));
  }
}
