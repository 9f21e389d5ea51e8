import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { join } from 'node:path';
import { pause } from '../../common/time.js';
import type { Process } from '../process/launcher.js';
import { outcomeOf } from '../process/output.js';
import type { Command } from '../process/spawn.js';
import { errnoOf } from '../../pod-dir/files.js';
import { TOOLKIT } from './toolkit.js';

export const GATE_FIFO = 'gate';
const SIGN = '<podferry: at the gate>';
const MAX_ANSWER_CHARACTERS = 4 * 1024 * 1024;

/** The script that stops a container at the gate. */
export const GATE_SCRIPT = `while :; do printf '${SIGN}' >&2; eval "$(<${TOOLKIT}/${GATE_FIFO})"; done\n`;

/** Text as one word for the interpreter. Every byte that is not plainly harmless is written as an escape. */
export function quote(text: string): string {
  if (text.includes('\0')) throw new Error('an argument or variable holds a NUL byte');
  return `$'${Buffer.from(text)
    .toString('latin1')
    .replace(/[^\w./=-]/g, (byte) => `\\x${byte.charCodeAt(0).toString(16).padStart(2, '0')}`)}'`;
}

export const words = (argv: string[]): string => argv.map(quote).join(' ');

function openIfRead(fifo: string): number | undefined {
  try {
    return openSync(fifo, constants.O_WRONLY | constants.O_NONBLOCK);
  } catch (error) {
    if (errnoOf(error) !== 'ENXIO') throw error;
    return undefined;
  }
}

/**
 * Apptainer reads /.singularity.d/env/*.sh with a shell interpreter of its own, as PID 1 and with all mounts in place.
 * One script of ours there takes orders from a FIFO. Through it the runner looks into the container, whose files FUSE hides
 * from the host, prepares what Apptainer cannot, and hands over the env without a file or a command line.
 */
export class ExecFifo {
  readonly #apptainer: Process;
  readonly #toolkit: string;
  readonly #hasTerminal: boolean;
  readonly #ended = new AbortController();

  constructor(apptainer: Process, toolkit: string, hasTerminal: boolean) {
    this.#apptainer = apptainer;
    this.#toolkit = toolkit;
    this.#hasTerminal = hasTerminal;
    void apptainer.exited.then(() => this.#ended.abort());
  }

  /** Aborts when the container has ended. */
  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  /** Waits until the container is at the gate, and gives what it wrote on the way. */
  async reached(): Promise<string> {
    const source = this.#hasTerminal ? this.#apptainer.stdout : this.#apptainer.stderr;
    let text = '';
    await new Promise<void>((resolve) => {
      const onData = (chunk: Buffer): void => {
        text = (text + chunk.toString('latin1')).slice(-MAX_ANSWER_CHARACTERS);
        if (!text.endsWith(SIGN)) return;
        source.off('data', onData).off('close', resolve).pause();
        resolve();
      };
      source.on('data', onData).once('close', resolve).resume();
      if (source.destroyed) resolve();
    });
    const answer = Buffer.from(this.#hasTerminal ? text.replaceAll('\r\n', '\n') : text, 'latin1').toString();
    if (answer.endsWith(SIGN)) return answer.slice(0, -SIGN.length);
    const { code, output } = await outcomeOf(this.#apptainer);
    throw new Error(
      `Apptainer could not start the container (exit code ${code}): ${`${answer.slice(0, 2048)}${output}`.trim()}`,
    );
  }

  /** Runs shell text in the container, and gives its output. */
  async ask(script: string): Promise<string> {
    await this.#order(`{ ${script}\n} >&2`);
    return this.reached();
  }

  /** Replaces the interpreter with the command. */
  pass({ argv, env }: Command): Promise<void> {
    const exports = Object.entries(env).map(([name, value = '']) => `export ${name}=${quote(value)}\n`);
    return this.#order(`unset LD_PRELOAD LD_AUDIT\n${exports.join('')}exec ${words(argv)}\nexit 128`);
  }

  async #order(script: string): Promise<void> {
    while (!this.ended.aborted) {
      const fd = openIfRead(join(this.#toolkit, GATE_FIFO));
      if (fd !== undefined) return void new Socket({ fd, readable: false }).on('error', () => undefined).end(script);
      await pause(1);
    }
    throw new Error('the container ended while it was being set up');
  }
}
