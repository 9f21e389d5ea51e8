import { watch } from 'node:fs';
import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import pLimit from 'p-limit';
import { withDeadline } from '#lib/common/time.js';
import { WAIT_LIMIT_MS } from './subject.js';

const SUBMISSIONS_IN_FLIGHT = 8;

/**
 * The Slurm rows' baseline: a shell command as a plain job. A job counts as done the moment the command has ended,
 * which it shows by creating a file, and so before Slurm itself knows.
 */
export function plainJobs(sbatch, command, folder) {
  const limit = pLimit(SUBMISSIONS_IN_FLIGHT);
  const complete = (count) =>
    withDeadline(WAIT_LIMIT_MS, undefined, async () => {
      const dir = await mkdtemp(join(folder, 'jobs-'));
      const watcher = watch(dir);
      const ended = new Promise((resolve, reject) => {
        const seen = new Set();
        watcher.on('change', (_, file) => {
          if (!file.endsWith('.0')) reject(new Error(`the baseline job exited with ${file.split('.')[1]}: ${command}`));
          if (seen.add(file).size === count) resolve();
        });
      });
      const submit = (index) =>
        limit(sbatch, [`--chdir=${dir}`, '--output=/dev/null'], `#!/bin/sh\n${command}\n: > ${index}.$?\n`);
      await Promise.all([ended, ...Array.from({ length: count }, (_, index) => submit(index))]).finally(() =>
        watcher.close(),
      );
      return [];
    });
  return { complete, delete: async () => undefined };
}
