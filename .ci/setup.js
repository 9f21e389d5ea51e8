// Makes a checkout ready to run: installs what the lock file names and builds, each only when it is out of date.
// It imports nothing but Node itself, since it runs before anything is installed.
// `postprepare` runs it for an install from git. A `prepare` script would make npm warn at each install of a tarball.
import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const BUILD_STAMP = 'dist/.built-from';

const readJson = (file) => JSON.parse(readFileSync(file, 'utf8'));
const filesIn = (folder) => readdirSync(folder, { recursive: true }).map((file) => join(folder, file));

function npm(progress, ...args) {
  console.error(progress);
  const { status } = spawnSync('npm', args, { stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

const isInstalled = ([path, { version, optional }]) =>
  path === '' ||
  (existsSync(join(path, 'package.json')) ? readJson(join(path, 'package.json')).version === version : optional);

if (!Object.entries(readJson('package-lock.json').packages).every(isInstalled)) {
  const command = existsSync('node_modules') ? ['install', '--no-save'] : ['ci'];
  // As a lifecycle script it inherits the flags of an outer npm, such as --global or --dry-run.
  const here = ['--prefix=.', '--global=false', '--dry-run=false'];
  npm(
    'Installing npm packages...',
    ...command,
    ...here,
    '--include=dev',
    '--ignore-scripts',
    '--no-audit',
    '--no-fund',
    '--loglevel=error',
  );
}

const sources = [...filesIn('lib'), ...filesIn('examples')].filter((file) => file.endsWith('.ts'));
const state = [...sources, '.ci/bundle.js', 'tsconfig.json', 'package.json', 'package-lock.json']
  .map((file) => `${file} ${statSync(file).mtimeMs}\n`)
  .join('');

if (!existsSync(BUILD_STAMP) || readFileSync(BUILD_STAMP, 'utf8') !== state) {
  npm('Building...', 'run', '--silent', 'build');
  // The compiler leaves behind what it made from files that are gone, and that would be packed.
  for (const file of filesIn('dist')) {
    const source = /^dist\/(.*?)\.(js|d\.ts)(\.map)?$/.exec(file)?.[1];
    if (source && !sources.includes(`${source}.ts`)) rmSync(file);
  }
  writeFileSync(BUILD_STAMP, state);
}
