import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import type { Readable } from 'node:stream';
import { backoffMs } from '../../common/time.js';
import type { Logger } from '../../provider/index.js';
import { Multiplexer } from '../../common/multiplexer.js';
import { GREETING } from '../protocol.js';
import type { SshOptions } from './options.js';

const START_DEADLINE_MS = 120_000;
const EXIT_GRACE_MS = 2000;
/** Sites ban an address that logs in too often, so failed starts are spaced out. */
const FIRST_RETRY_MS = 1000;
const LAST_RETRY_MS = 60_000;
/** An executor that lived for less counts as a failed start. */
const STEADY_MS = 10_000;
const KEPT_STDERR = 1000;
const NO_GREETING = `the command did not greet within ${START_DEADLINE_MS / 1000} s: run "podferry executor --stdio"`;

/** ssh takes the first value that it meets for an option, so these cannot be undone by the operator's. */
const ENFORCED = {
  BatchMode: 'yes',
  StrictHostKeyChecking: 'yes',
  RequestTTY: 'no',
  ForwardAgent: 'no',
  ForwardX11: 'no',
};

function sshArguments({
  host,
  command,
  user,
  port,
  identityFile,
  knownHostsFile,
  configFile,
  options,
}: SshOptions): string[] {
  const settings = [
    ENFORCED,
    knownHostsFile ? { UserKnownHostsFile: JSON.stringify(knownHostsFile) } : {},
    options ?? {},
    { ConnectTimeout: '30', ...(identityFile && { IdentitiesOnly: 'yes' }) },
  ].flatMap((group) => Object.entries(group).flatMap(([key, value]) => ['-o', `${key}=${value}`]));
  const flags = Object.entries({ '-F': configFile, '-l': user, '-p': port, '-i': identityFile });
  return [
    ...flags.flatMap(([flag, value]) => (value === undefined ? [] : [flag, String(value)])),
    ...settings,
    '--',
    host,
    command,
  ];
}

/** Resolves once the greeting has been read, leaving what follows it in the stream. */
function skipToGreeting(output: Readable): Promise<void> {
  return new Promise((resolve) => {
    let tail = Buffer.alloc(0);
    const onData = (chunk: Buffer): void => {
      const seen = Buffer.concat([tail, chunk]);
      const at = seen.indexOf(GREETING);
      tail = seen.subarray(-GREETING.length);
      if (at < 0) return;
      output
        .off('data', onData)
        .pause()
        .unshift(seen.subarray(at + GREETING.length));
      resolve();
    };
    output.on('data', onData);
  });
}

/** One run of ssh, and so of the executor. */
class Login {
  readonly multiplexer: Promise<Multiplexer>;
  /** Gives what ssh said last. */
  readonly ended: Promise<Error>;
  readonly #child: ChildProcessWithoutNullStreams;
  #stderr = '';

  constructor(options: SshOptions, heartbeatSeconds: number, logger: Logger) {
    const child = spawn('ssh', sshArguments(options));
    this.#child = child;
    child.stdin.on('error', () => undefined);
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-KEPT_STDERR);
      for (const line of text.split(/\r?\n/).filter(Boolean)) logger.info('executor says', { line });
    });
    // A jump host's ssh or a control master can hold the pipes open after ssh itself has gone.
    child.once('exit', () =>
      setTimeout(() => [child.stdout, child.stderr].forEach((pipe) => pipe.destroy()), 200).unref(),
    );
    const deadline = setTimeout(() => {
      this.#stderr += `\n${NO_GREETING}`;
      child.kill('SIGKILL');
    }, START_DEADLINE_MS);
    this.ended = new Promise<Error>((resolve) => {
      child.on('error', (error) => resolve(new Error(`cannot run ssh (${error.message}): install the OpenSSH client`)));
      child.once('close', (code, signal) =>
        resolve(new Error(`ssh ended with ${signal ?? `status ${code}`}: ${this.#stderr.trim().replace(/\s+/g, ' ')}`)),
      );
    }).finally(() => clearTimeout(deadline));
    this.multiplexer = Promise.race([skipToGreeting(child.stdout), this.ended]).then((failure) => {
      if (failure) throw failure;
      clearTimeout(deadline);
      return this.#connect(heartbeatSeconds);
    });
  }

  /** The end of its input tells the executor to stop. */
  async end(): Promise<void> {
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill('SIGKILL'), EXIT_GRACE_MS);
    await this.ended;
    clearTimeout(timer);
  }

  #connect(heartbeatSeconds: number): Multiplexer {
    const { stdin, stdout } = this.#child;
    const multiplexer = new Multiplexer({ input: stdout, write: (frame) => stdin.write(frame), heartbeatSeconds });
    multiplexer.signal.addEventListener('abort', () => {
      this.#stderr += `\n(${(multiplexer.signal.reason as Error).message})`;
      void this.end();
    });
    return multiplexer;
  }
}

/** An executor that is started over SSH when it is needed, and again after it has died. */
export class SshExecutor {
  readonly #options: SshOptions;
  readonly #heartbeatSeconds: number;
  readonly #logger: Logger;
  #login: Login | undefined;
  #failures = 0;
  #lastEnd: { error: Error; retryAt: number } | undefined;
  #isClosed = false;

  constructor(options: SshOptions, heartbeatSeconds: number, logger: Logger) {
    this.#options = options;
    this.#heartbeatSeconds = heartbeatSeconds;
    this.#logger = logger;
  }

  /** The multiplexer to a running executor. */
  async ready(): Promise<Multiplexer> {
    this.#login ??= this.#start();
    const login = this.#login;
    const multiplexer = await login.multiplexer;
    if (!multiplexer.signal.aborted) return multiplexer;
    await login.ended;
    return this.ready();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#login?.end();
  }

  #start(): Login {
    if (this.#isClosed) throw new Error('the provider is closed');
    if (this.#lastEnd && Date.now() < this.#lastEnd.retryAt) throw this.#lastEnd.error;
    const login = new Login(this.#options, this.#heartbeatSeconds, this.#logger);
    let readyAt = Infinity;
    login.multiplexer.then(
      () => {
        readyAt = Date.now();
      },
      () => undefined,
    );
    void login.ended.then((error) => {
      this.#failures = Date.now() - readyAt > STEADY_MS ? 0 : this.#failures + 1;
      const waitMs = this.#failures === 0 ? 0 : backoffMs(this.#failures, FIRST_RETRY_MS, LAST_RETRY_MS);
      this.#lastEnd = { error, retryAt: Date.now() + waitMs };
      this.#login = undefined;
      if (!this.#isClosed) this.#logger.warn('the executor over SSH has ended', { error: error.message });
    });
    return login;
  }
}
