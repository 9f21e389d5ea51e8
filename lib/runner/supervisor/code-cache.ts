// The entry of runner.cjs. The bundled program comes as text, so that V8 can skip compiling it: the first runner to
// end leaves its compiled code beside the store's copy of the runner, and later ones start from that.
import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { Script } from 'node:vm';

/** `main.ts` with all that it imports, as a function of `require`. The build fills in both. */
declare const PROGRAM: string;
declare const PROGRAM_HASH: string;

/** An installed package is never written to. */
const isStoredCopy = basename(dirname(__dirname)) === '.runners';
/** V8 checks only the length of the source, and compute nodes may differ in their Node. */
const cachePath = join(__dirname, `${PROGRAM_HASH}-${process.version}-${process.arch}.cache`);

function readCache(): Buffer | undefined {
  try {
    return readFileSync(cachePath);
  } catch {
    return undefined;
  }
}

/** V8 does not notice damage inside a cache, so it is synced before it gets its name. Without one, all still works. */
function writeCache(script: Script): void {
  const draft = `${cachePath}.${Math.random().toString(36).slice(2)}.tmp`;
  try {
    try {
      writeFileSync(draft, script.createCachedData(), { flag: 'wx', mode: 0o600, flush: true });
      renameSync(draft, cachePath);
    } finally {
      rmSync(draft, { force: true });
    }
  } catch {
    // The next runner tries again.
  }
}

const cachedData = isStoredCopy ? readCache() : undefined;
const script = new Script(PROGRAM, { filename: 'podferry-runner', cachedData });
// At the exit, when the functions that a pod needs are compiled. Ranks need others, and may be thousands.
const isPodRunner = !process.argv[2]?.startsWith('--');
if (isStoredCopy && isPodRunner && (!cachedData || script.cachedDataRejected)) {
  process.once('exit', (code) => code === 0 && writeCache(script));
}
(script.runInThisContext() as (load: NodeJS.Require) => void)(require);
