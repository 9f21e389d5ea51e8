import type { SyscallProcess } from '../kernel/syscall-process.js';
import { type ProgramSearch, findProgram } from './enter.js';

/*
 * The entrypoints of the official PostgreSQL, Redis, MySQL and MongoDB images ask whether they are root, and if so run
 * themselves again as another user. With only one user they would stay root, and start over without end. They are
 * written to be started as that other user too, so that is what they get.
 */

/** A script may stand behind a small init and its options, as in `tini -g -- entrypoint.sh`. */
const LEADING_WORDS = 4;
/** Or it is named in the text of `sh -c`. */
const SCRIPT_NAME = /[\w./-]*entrypoint[\w.-]*|[\w./-]+\.sh\b/g;
const MOST_CANDIDATES = 12;
const LONGEST_WORD = 4096;
const SCRIPT_BYTES = 64 * 1024;

const ASKS_FOR_ROOT = /\bid -un?\b|\bwhoami\b|\$\{?E?UID\b/;
const RUNS_ITSELF = /^[^#\n]*\bexec\s.*\s["']?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?(?:\s|$).*/m;
const CHANGES_USER = /\b(?:gosu|su-exec|setuidgid|(?:runuser|chpst|sudo)\b.*?\s-u|su(?:\s+-[lmp]?)*)\s+([^\s-]\S*)/;
/** The option may be in a variable that the line only names. */
const USER_OPTION = /--(?:reuid|userspec)[= ](\S+)/;
const VARIABLE = /\$(?:(\w+)|\{(\w+)(?::?[-=]([\w.-]*))?\})/g;

/** A script that runs itself again when it finds that it is root. */
export interface StepDown {
  /** As `user[:group]`. Left out, the script has to run to tell. */
  user?: string;
}

/** Fills in the variables that the env, a default or a plain assignment gives. */
function expanded(word: string, script: string, env: Record<string, string>): string {
  const assigned = (name: string): string | undefined =>
    new RegExp(`^\\s*(?:export |local )?${name}=["']?([\\w.-]+)["']?$`, 'm').exec(script)?.[1];
  const fill = (whole: string, bare?: string, braced = '', fallback?: string): string => {
    const name = bare ?? braced;
    return assigned(name) ?? (env[name] || fallback || whole);
  };
  return word.replace(/["']/g, '').replace(VARIABLE, fill);
}

/** Reads a script, as far as that can be done without running it. */
export function stepDownIn(script: string, env: Record<string, string> = {}): StepDown | undefined {
  if (!script.startsWith('#!') || !ASKS_FOR_ROOT.test(script)) return undefined;
  const line = RUNS_ITSELF.exec(script.replaceAll('\\\n', ' '))?.[0] ?? '';
  const word = /setpriv|chroot/i.test(line) ? USER_OPTION.exec(script)?.[1] : CHANGES_USER.exec(line)?.[1];
  if (word === undefined) return undefined;
  const user = expanded(word, script, env);
  return /^\w[\w.:-]*$/.test(user) ? { user } : {};
}

function candidatesIn(argv: string[]): string[] {
  const leading = argv.slice(0, LEADING_WORDS).filter((word) => !word.startsWith('-'));
  const namesIn = (word: string): string[] =>
    /\s/.test(word) ? (word.slice(0, LONGEST_WORD).match(SCRIPT_NAME) ?? []) : [word];
  return [...new Set(leading.flatMap(namesIn))].slice(0, MOST_CANDIDATES);
}

/** Looks for such a script at the start of a container's command. */
export async function findStepDown(
  init: SyscallProcess,
  argv: string[],
  search: ProgramSearch,
): Promise<(StepDown & { script: string }) | undefined> {
  for (const name of candidatesIn(argv)) {
    const script = await findProgram(init, name, search).catch(() => undefined);
    if (script === undefined) continue;
    const text = await init.readFile(script, SCRIPT_BYTES).catch(() => '');
    const found = stepDownIn(text, search.env);
    if (found) return { ...found, script };
  }
  return undefined;
}
