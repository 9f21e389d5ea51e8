import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { quote } from 'shlex';
import { OptionsError, suggestion } from '../common/options.js';
import { manifest, packageRoot } from './manifest.js';
import { projectFiles } from './project-files.js';
import { TEMPLATES } from './templates.js';

async function refuseToOverwrite(dir: string): Promise<void> {
  const present = await readdir(dir).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT') return [];
    throw new OptionsError(`cannot use ${dir} as a folder: ${error.message}`);
  });
  if (present.some((name) => name !== '.git'))
    throw new OptionsError(`${dir} is not empty: name a new folder, such as ${join(dir, 'my-plugin')}`);
}

/**
 * Packs this very copy of podferry. The project depends on that file, since a version range would ask the registry,
 * where the name is not ours.
 */
async function packSelf(): Promise<Buffer> {
  const staging = await mkdtemp(join(tmpdir(), 'podferry-init-'));
  try {
    const present = [...manifest.files, 'README.md', 'LICENSE'].filter((path) => existsSync(join(packageRoot, path)));
    for (const path of present) await cp(join(packageRoot, path), join(staging, path), { recursive: true });
    // npm would run `prepare`, which needs a checkout.
    await writeFile(join(staging, 'package.json'), JSON.stringify({ ...manifest, scripts: undefined }, null, 2));
    await promisify(execFile)('npm', ['pack', '--loglevel=error', '--pack-destination=.'], { cwd: staging }).catch(
      (error: NodeJS.ErrnoException) => {
        throw error.code === 'ENOENT' ? new Error('init needs npm on PATH') : error;
      },
    );
    return await readFile(join(staging, `podferry-${manifest.version}.tgz`));
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** Writes a plugin project into a new or empty folder. */
export async function runInit(dir: string, templateName = 'batch'): Promise<void> {
  const template = Object.hasOwn(TEMPLATES, templateName) ? TEMPLATES[templateName] : undefined;
  if (!template)
    throw new OptionsError(
      `--template: there is no such template; ${suggestion(templateName, Object.keys(TEMPLATES))}`,
    );
  await refuseToOverwrite(dir);
  const name = basename(resolve(dir))
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .slice(0, 63)
    .replace(/^-|-$/g, '');
  const tarball = `vendor/podferry-${manifest.version}.tgz`;
  const files = {
    ...projectFiles(name === '' || name === 'podferry' ? 'my-plugin' : name, tarball, template),
    'src/index.ts': await readFile(join(packageRoot, template.source)),
    [tarball]: await packSelf(),
  };
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(dir, path)), { recursive: true });
    await writeFile(join(dir, path), content);
  }
  await cp(join(packageRoot, 'examples/templates', templateName), join(dir, 'test'), { recursive: true });
  console.log(
    `Wrote a plugin project. Its provider is src/index.ts. Next:\n\n  cd ${quote(dir)}\n  npm install\n  npm test`,
  );
}
