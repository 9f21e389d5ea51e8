import { createHash } from 'node:crypto';
import { accessSync, constants } from 'node:fs';
import { chmod, copyFile, mkdir, readFile, rm, symlink, writeFile } from 'node:fs/promises';
import { delimiter, dirname, join } from 'node:path';
import { run } from '../host/run.js';
import { cached } from '../tools/cache.js';
import { unwrapped } from '../tools/debian.js';
import { findTools } from '../tools/index.js';
import { GO_ARCH } from '../tools/releases.js';

/** Raise it when the images change. */
const CACHE_ENTRY = 'images-1';

export const BUSYBOX_IMAGE = 'localhost/busybox:1.36';

interface ImageConfig {
  entrypoint?: string[];
  cmd: string[];
  env: Record<string, string>;
  workingDir?: string;
}

const IMAGES = {
  busybox: { reference: BUSYBOX_IMAGE, config: { cmd: ['sh'], env: { PATH: '/bin' } } },
  entrypoint: {
    reference: 'localhost/entrypoint:1',
    config: {
      entrypoint: ['echo', 'from-entrypoint'],
      cmd: ['from-cmd'],
      env: { PATH: '/bin', FROM_IMAGE: 'image', SHADOWED: 'image' },
      workingDir: '/etc',
    },
  },
};

/** One test image in each form that it can take. A directory holds no configuration, so that is given beside it. */
export interface TestImage {
  reference: string;
  config: ImageConfig;
  sif: string;
  directory: string;
  /** In the format of `docker save`. */
  archive: string;
}

/** Apptainer finds its helper programs only on `PATH`. */
export const envForApptainer = (apptainer: string): NodeJS.ProcessEnv => ({
  PATH: [dirname(apptainer), process.env.PATH].join(delimiter),
});

/** Without privilege Apptainer mounts a SIF through FUSE. */
export function canMountSif(): boolean {
  try {
    accessSync('/dev/fuse', constants.R_OK | constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

/** Makes the files of an image in a folder under `work`, and gives that folder. */
export async function writeBusyboxRoot(busybox: string, work: string): Promise<string> {
  const root = join(work, 'root');
  for (const [folder, mode] of Object.entries({
    '.': 0o755,
    bin: 0o755,
    etc: 0o755,
    var: 0o755,
    tmp: 0o1777,
    'var/tmp': 0o1777,
  })) {
    await mkdir(join(root, folder), { recursive: true });
    await chmod(join(root, folder), mode);
  }
  await copyFile(unwrapped(busybox), join(root, 'bin/busybox'));
  const applets = (await run(busybox, ['--list']))
    .split('\n')
    .filter((applet) => applet !== '' && applet !== 'busybox');
  await Promise.all(applets.map((applet) => symlink('busybox', join(root, 'bin', applet))));
  await writeFile(
    join(root, 'etc/passwd'),
    'root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n',
  );
  await writeFile(join(root, 'etc/group'), 'root:x:0:\nnobody:x:65534:\n');
  return root;
}

export async function packLayer(work: string): Promise<void> {
  const asRoot = ['--owner=0', '--group=0', '--mode=a+rX'];
  await run('tar', ['-cf', join(work, 'layer.tar'), ...asRoot, '-C', join(work, 'root'), '.']);
}

/** Writes an image of the layer that was packed last. */
export async function writeArchive(
  {
    reference,
    config: { entrypoint, cmd, env, workingDir },
    archive,
  }: Pick<TestImage, 'reference' | 'config' | 'archive'>,
  work: string,
): Promise<void> {
  const digest = createHash('sha256')
    .update(await readFile(join(work, 'layer.tar')))
    .digest('hex');
  const config = {
    Entrypoint: entrypoint,
    Cmd: cmd,
    Env: Object.entries(env).map((pair) => pair.join('=')),
    WorkingDir: workingDir,
  };
  const rootfs = { type: 'layers', diff_ids: [`sha256:${digest}`] };
  await writeFile(join(work, 'config.json'), JSON.stringify({ architecture: GO_ARCH, os: 'linux', config, rootfs }));
  await writeFile(
    join(work, 'manifest.json'),
    JSON.stringify([{ Config: 'config.json', RepoTags: [reference], Layers: ['layer.tar'] }]),
  );
  await run('tar', ['-cf', archive, '-C', work, 'manifest.json', 'config.json', 'layer.tar']);
}

function imagesIn(dir: string): Record<keyof typeof IMAGES, TestImage> {
  const image = (name: keyof typeof IMAGES): TestImage => ({
    ...IMAGES[name],
    sif: join(dir, `${name}.sif`),
    directory: join(dir, name),
    archive: join(dir, `${name}.tar`),
  });
  return { busybox: image('busybox'), entrypoint: image('entrypoint') };
}

/** The two images that the sandbox offers, built once from a static busybox, with no registry. */
export async function testImages(signal?: AbortSignal): Promise<Record<keyof typeof IMAGES, TestImage>> {
  const { apptainer, busybox } = await findTools(['apptainer', 'busybox'], signal);
  const build = async (dir: string): Promise<void> => {
    const work = join(dir, 'work');
    await writeBusyboxRoot(busybox, work);
    await packLayer(work);
    const env = {
      ...process.env,
      ...envForApptainer(apptainer),
      APPTAINER_CACHEDIR: join(work, 'cache'),
      APPTAINER_TMPDIR: work,
    };
    for (const image of Object.values(imagesIn(dir))) {
      await writeArchive(image, work);
      await run(apptainer, ['--quiet', 'build', image.sif, `docker-archive:${image.archive}`], { env });
      await run(apptainer, ['--quiet', 'build', '--sandbox', image.directory, `docker-archive:${image.archive}`], {
        env,
      });
    }
    await rm(work, { recursive: true });
  };
  return imagesIn(await cached(CACHE_ENTRY, 'building the test images', build, signal));
}
