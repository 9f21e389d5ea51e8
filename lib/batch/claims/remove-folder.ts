import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { lstat } from 'node:fs/promises';
import { messageOf } from '../../common/logger.js';
import { ifAbsent } from '../../pod-dir/files.js';

const ERROR_CHARACTERS = 300;
const REMOVE = ['rm', '-rf', '--one-file-system', '--'];
/** Tried in turn until the folder is gone. None follows a link. */
const COMMANDS = [
  REMOVE,
  // A container may have closed folders to their owner.
  ['chmod', '-R', 'u+rwX', '--'],
  REMOVE,
  // Or left files of the account's subordinate ids.
  ['unshare', '--map-root-user', '--map-auto', ...REMOVE],
];

/** Gives the start of what the command complained of. */
async function run([program = '', ...args]: string[], signal: AbortSignal): Promise<string> {
  const child = spawn(program, args, { signal, stdio: ['ignore', 'ignore', 'pipe'] });
  let errors = '';
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    errors = (errors + text).slice(0, ERROR_CHARACTERS);
  });
  return once(child, 'close').then(() => errors.trim(), messageOf);
}

/** Removes a folder of any size in another process, so that it takes neither this one's memory nor its threads. */
export async function removeFolder(folder: string, signal: AbortSignal): Promise<void> {
  let cause = '';
  for (const command of COMMANDS) {
    const errors = await run([...command, folder], signal);
    signal.throwIfAborted();
    if (command === REMOVE) cause = errors;
    if (!(await lstat(folder).catch(ifAbsent))) return;
  }
  throw new Error(`cannot remove ${folder}: ${cause}`);
}
