import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, openSync } from 'node:fs';
import type { Readable, Writable } from 'node:stream';
import { withDeadline } from '../../common/time.js';
import { signalIfAlive } from './process-tree.js';

/** How long killed processes have to end, before the shell is left to look for them. */
const KILL_MS = 500;

// Requests are lines on its input, and an answer ends with a dot. The end of the input means that the runner is gone.
const SCRIPT = `
trap '' HUP INT TERM PIPE
exec 9<&0
guarded= owner=
while read -r verb rest; do
  case $verb in
    guard) guarded=$rest;;
    owner) command exec 8<"$rest" && owner='nsenter --user=/proc/self/fd/8 --preserve-credentials --'; echo .;;
    pipes)
      : | { exec 3<&0; : | { exec 4<&0; : | { exec 5<&0
        read -r pid _ </proc/self/stat
        echo "$pid."
        read -r _ <&9
      }; }; };;
  esac
done
for pid in $guarded; do kill -s KILL -- "-$pid" "$pid"; done
[ -n "$guarded" ] && for process in /proc/[0-9]*; do
  read -r stat <"$process/stat" && session=\${stat##*) } && session=\${session#* * * } || continue
  case " $guarded " in *" \${session%% *} "*) kill -s KILL "\${process#/proc/}";; esac
done
$owner rm -rf -- "$@" || { sleep 1; chmod -R u+rwX -- "$@"; $owner rm -rf -- "$@" || rm -rf -- "$@"; }
`;

/** Both ends of a pipe, as file descriptors. */
export interface Pipe {
  read: number;
  write: number;
}

/**
 * A shell that kills the containers and removes the scratch folders when the runner ends, even by SIGKILL.
 * It also makes pipes, which Node cannot.
 */
export class HelperShell {
  readonly #shell: ChildProcessByStdio<Writable, Readable, null>;
  readonly #closed: Promise<unknown>;
  readonly #guarded = new Map<number, Promise<unknown>>();
  #queue: Promise<unknown> = Promise.resolve();

  constructor(
    readonly scratch: string,
    ...otherFolders: string[]
  ) {
    this.#shell = spawn('/bin/sh', ['-c', SCRIPT, 'podferry-helper', scratch, ...otherFolders], {
      stdio: ['pipe', 'pipe', 'ignore'],
      detached: true,
    });
    this.#shell.stdin.on('error', () => undefined);
    this.#closed = once(this.#shell, 'close').catch(() => undefined);
  }

  /** Has the process, and the group and session that it leads, killed if the runner dies before `ended` settles. */
  guard(pid: number, ended: Promise<unknown>): void {
    const tell = (): void =>
      void this.#inTurn(() => this.#shell.stdin.write(`guard ${[...this.#guarded.keys()].join(' ')}\n`));
    const released = ended.then(() => this.#guarded.delete(pid)).then(tell);
    this.#guarded.set(pid, released);
    tell();
  }

  /** Three real pipes. Node's own are sockets, which a container could not open as /dev/stdout or /dev/stdin. */
  pipes(): Promise<[Pipe, Pipe, Pipe]> {
    return this.#inTurn(async () => {
      const holder = await this.#ask('pipes');
      const pipe = (fd: number): Pipe => ({
        read: openSync(`/proc/${holder}/fd/${fd}`, constants.O_RDONLY),
        write: openSync(`/proc/${holder}/fd/${fd}`, constants.O_WRONLY),
      });
      try {
        return [pipe(3), pipe(4), pipe(5)];
      } finally {
        this.#shell.stdin.write('\n');
      }
    });
  }

  /** Has the folders removed from inside this user namespace, whose root may delete the files of all its users. */
  async removeAsRootOf(userNamespace: string): Promise<void> {
    await this.#inTurn(() => this.#ask(`owner ${userNamespace}`));
  }

  /** The shell would read every process of the host to find the guarded sessions, so those are ended first. */
  async close(): Promise<void> {
    for (const pid of this.#guarded.keys()) signalIfAlive(-pid, 'SIGKILL');
    await withDeadline(KILL_MS, undefined, () => Promise.all(this.#guarded.values())).catch(() => undefined);
    await this.#inTurn(() => this.#shell.stdin.end());
    await this.#closed;
  }

  #inTurn<T>(step: () => T | Promise<T>): Promise<T> {
    const result = this.#queue.then(step);
    this.#queue = result.catch(() => undefined);
    return result;
  }

  #ask(request: string): Promise<string> {
    const { stdin, stdout } = this.#shell;
    return new Promise((resolve, reject) => {
      let answer = '';
      const onClose = (): void => reject(new Error("the runner's helper shell has ended"));
      const onData = (chunk: Buffer): void => {
        answer += chunk.toString();
        if (!answer.endsWith('.\n')) return;
        stdout.off('data', onData).off('close', onClose);
        resolve(answer.slice(0, -2));
      };
      if (stdout.destroyed) return onClose();
      stdout.on('data', onData).once('close', onClose);
      stdin.write(`${request}\n`);
    });
  }
}
