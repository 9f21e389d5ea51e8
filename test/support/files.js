import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

let root;

/** A new empty folder, removed when this process exits. */
export function tempDir() {
  if (root === undefined) {
    root = realpathSync(mkdtempSync(join(tmpdir(), 'podferry-test-')));
    process.on('exit', () => rmSync(root, { recursive: true, force: true }));
  }
  return mkdtempSync(join(root, 't'));
}
