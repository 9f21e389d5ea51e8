import { execFile } from 'node:child_process';
import { pause } from '../../common/time.js';
import type { TerminalSize } from '../../provider/index.js';
import type { Process } from './launcher.js';
import { findDescendant, linkTarget } from './process-tree.js';
import type { Command } from './spawn.js';

const FIND = { tries: 40, everyMs: 50 };

const sizeArguments = ({ rows, columns }: TerminalSize): string[] => [
  'rows',
  String(rows >>> 0),
  'cols',
  String(columns >>> 0),
];

/**
 * Runs a command on a new terminal of the host, through util-linux's `script`.
 * That takes shell text, so the arguments travel in variables.
 */
export function onTerminal(command: Command, size?: TerminalSize): Command {
  const words = Object.fromEntries(command.argv.map((word, i) => [`PODFERRY_A${i}`, word]));
  const sizing = size ? `stty ${sizeArguments(size).join(' ')}; ` : '';
  const names = Object.keys(words);
  const text = `${sizing}set -- ${names.map((name) => `"$${name}"`).join(' ')}; unset ${names.join(' ')}; exec "$@"`;
  return {
    ...command,
    argv: ['script', '-qefc', text, '/dev/null'],
    env: { ...command.env, ...words, SHELL: '/bin/sh' },
  };
}

const hasTerminal = (pid: number): boolean => /^\/dev\/pts\/\d+$/.test(linkTarget(`/proc/${pid}/fd/0`) ?? '');

/** Resizes the terminal of a process that was started on one, and may not have made it yet. */
export async function resizeTerminal({ pid, stdout }: Process, size: TerminalSize): Promise<void> {
  for (let tries = 0; tries < FIND.tries && !stdout.destroyed; tries++) {
    const user = findDescendant(pid, hasTerminal);
    if (user !== undefined)
      return new Promise(
        (resolve) => void execFile('stty', ['-F', `/proc/${user}/fd/0`, ...sizeArguments(size)], () => resolve()),
      );
    await pause(FIND.everyMs);
  }
}
