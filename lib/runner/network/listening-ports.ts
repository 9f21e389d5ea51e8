import { readFile } from 'node:fs/promises';

const GLANCE_MS = 100;
/** The counts can stay the same although one socket has replaced another. */
const GLANCES_PER_READ = 20;
const LISTENER = /^ *\d+: ([0-9A-F]+):([0-9A-F]{4}) \S+ 0A /gm;
/** 127.0.0.0/8, the same mapped into IPv6, and ::1, as a little-endian kernel prints them. */
const LOOPBACK = /^((0{16}FFFF0000)?[0-9A-F]{6}7F|0{24}01000000)$/;

/** The ports in the text of `/proc/net/tcp` and `tcp6` on which other hosts can call. */
export function listeningPorts(tables: string): number[] {
  const reachable = [...tables.matchAll(LISTENER)].filter(([, address = '']) => !LOOPBACK.test(address));
  const ports = new Set(reachable.map(([, , port = '']) => parseInt(port, 16)));
  return [...ports].sort((a, b) => a - b);
}

/** Follows the ports that a pod listens on, since its stand-in must listen on the same. */
export class PortWatcher {
  readonly #pid: number;
  readonly #announce: (ports: number[]) => Promise<unknown>;
  readonly #timer: NodeJS.Timeout;
  #counts = '';
  #glances = 0;
  #announced: string | undefined;
  #current: Promise<void> = Promise.resolve();
  #next: Promise<void> | undefined;

  /** `pid` is a process in the pod's namespace. */
  constructor(pid: number, announce: (ports: number[]) => Promise<unknown>) {
    this.#pid = pid;
    this.#announce = announce;
    this.#timer = setInterval(() => void this.#glance(), GLANCE_MS);
  }

  /** Resolves once the ports of this moment have been announced, or could not be. */
  sync(): Promise<void> {
    this.#next ??= this.#current.then(() => {
      this.#next = undefined;
      this.#current = this.#read().catch(() => undefined);
      return this.#current;
    });
    return this.#next;
  }

  /** For a listener that has forgotten what it was told. */
  announceAgain(): Promise<void> {
    this.#announced = undefined;
    return this.sync();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  async #files(...names: string[]): Promise<string> {
    // A kernel without IPv6 lacks the second file of each pair.
    const read = (name: string): Promise<string> =>
      readFile(`/proc/${this.#pid}/net/${name}`, 'latin1').catch(() => '');
    return (await Promise.all(names.map(read))).join('');
  }

  /** Reading the tables walks the sockets of the whole machine, while the counts cost next to nothing. */
  async #glance(): Promise<void> {
    const counts = (await this.#files('sockstat', 'sockstat6')).match(/^TCP6?: inuse \d+/gm)?.join() ?? '';
    this.#glances += 1;
    if (counts !== this.#counts || this.#glances % GLANCES_PER_READ === 0) void this.sync();
    this.#counts = counts;
  }

  async #read(): Promise<void> {
    const ports = listeningPorts(await this.#files('tcp', 'tcp6'));
    if (ports.join() === this.#announced) return;
    await this.#announce(ports);
    this.#announced = ports.join();
  }
}
