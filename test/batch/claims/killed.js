// Creates or deletes a volume, and kills itself just before its Nth change to the file system.
import childProcess from 'node:child_process';
import fs from 'node:fs/promises';
import { syncBuiltinESMExports } from 'node:module';
import { ClaimFolders } from '#lib/batch/claims/claim-folders.js';

const { settings, method, volume, owner, step } = JSON.parse(process.argv[2]);
let steps = 0;

function countCalls(module, name) {
  const real = module[name];
  module[name] = (...args) => {
    steps += 1;
    if (steps === step) process.kill(process.pid, 'SIGKILL');
    return real(...args);
  };
}

for (const name of ['mkdir', 'chmod', 'link', 'rename']) countCalls(fs, name);
countCalls(childProcess, 'spawn');
syncBuiltinESMExports();
await new ClaimFolders(settings)[method](volume, owner).catch((error) => {
  if (error.code !== 'Waiting') throw error;
});
