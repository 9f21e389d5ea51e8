// Builds the programs that jobs run, each as one file: the runner, as text inside the loader that caches its compiled
// code, and the agent of a pool.
import { createHash } from 'node:crypto';
import { build } from 'esbuild';

const options = { bundle: true, platform: 'node', target: 'node20', format: 'cjs', logLevel: 'error' };

const { outputFiles } = await build({
  ...options,
  entryPoints: ['lib/runner/main.ts'],
  // Each `import()` becomes a `require`, which spares the runner the start of Node's module loader.
  supported: { 'dynamic-import': false },
  minifyWhitespace: true,
  lineLimit: 200,
  write: false,
});
const program = `(function (require) {${outputFiles[0].text}\n})`;
const hash = createHash('sha256').update(program).digest('hex').slice(0, 16);

await build({
  ...options,
  entryPoints: ['lib/runner/supervisor/code-cache.ts'],
  define: { PROGRAM: JSON.stringify(program), PROGRAM_HASH: JSON.stringify(hash) },
  outfile: 'dist/lib/runner/runner.cjs',
});

await build({
  ...options,
  entryPoints: ['examples/slurm/pools/agent-main.ts'],
  outfile: 'dist/examples/slurm/pools/agent.cjs',
});
