import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  mkdirSync,
  symlinkSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  realpathSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { findTool, tempDir, testImages, together } from '../../support/index.js';
import { failureOf, linkTo, openSource, tarOf, unpackOnly, withStubRegistry, zstd } from './stub-registry.js';

const FOLDER = { type: 'directory' };

async function serveLayers(registry, ...layers) {
  const tars = await Promise.all(layers.map(tarOf));
  return registry.tag(registry.image(tars.map((tar) => registry.layer(tar))));
}

const filesIn = (folder) =>
  Object.fromEntries(
    execFileSync('find', [folder, '-type', 'f', '-printf', '%P\\n'], { encoding: 'utf8' })
      .split('\n')
      .filter((name) => name && !name.startsWith('.singularity.d') && !name.startsWith('etc/'))
      .map((name) => [name, readFileSync(join(folder, name), 'utf8')]),
  );

describe("an image's layers", () => {
  const it = together(3);
  const withApptainer = async (options) => openSource({ convert: await findTool('apptainer'), ...options });

  it(
    'are laid over each other as containerd does it',
    withStubRegistry(async (registry) => {
      const long = `deep/${'n'.repeat(200)}/é`;
      const name = await serveLayers(
        registry,
        {
          'usr/lib/a': 'a',
          lib: linkTo('/usr/lib'),
          'gone/b': 'b',
          'opaque/old': 'old',
          'opaque/sub/old': 'old',
          original: 'first',
          twin: { type: 'link', linkname: 'original' },
          'was-folder/c': 'c',
          'was-file': 'd',
          'sealed/': { ...FOLDER, mode: 0o555 },
          'tmp/': { ...FOLDER, mode: 0o1777 },
          device: { type: 'character-device', devmajor: 1, devminor: 3 },
        },
        {
          'lib/through-link': 'e',
          '.wh.gone': '',
          'opaque/sub/new': 'new',
          'opaque/.wh..wh..opq': '',
          original: 'second',
          late: { type: 'link', linkname: '/lib/a' },
          'was-folder': 'f',
          'was-file/': FOLDER,
          'was-file/g': 'g',
          '../../up': 'h',
          'sealed/tool': { content: 'i', mode: 0o750, uid: 1000, gid: 1000, mtime: new Date(86_400_000) },
          [long]: 'j',
        },
      );
      const { path } = await (await withApptainer()).get(name);
      expect(filesIn(path)).to.eql({
        'usr/lib/a': 'a',
        'usr/lib/through-link': 'e',
        'opaque/sub/new': 'new',
        original: 'second',
        twin: 'first',
        late: 'a',
        'was-folder': 'f',
        'was-file/g': 'g',
        up: 'h',
        'sealed/tool': 'i',
        [long]: 'j',
      });
      expect(readlinkSync(join(path, 'lib'))).to.equal('/usr/lib');
      expect(statSync(join(path, 'late')).nlink).to.equal(2);
      const { mode, uid, mtimeMs } = statSync(join(path, 'sealed/tool'));
      expect([mode & 0o777, uid, mtimeMs]).to.eql([0o750, process.getuid(), 86_400_000]);
      expect(['tmp', 'sealed'].map((folder) => statSync(join(path, folder)).mode & 0o7777)).to.eql([0o1777, 0o755]);
    }),
  );

  // Only root is sure to have a second group.
  if (process.getuid() === 0) {
    it(
      "have the account's own group in a project's folder that hands down another",
      withStubRegistry(async (registry) => {
        const project = tempDir();
        chownSync(project, 0, 4242);
        chmodSync(project, 0o2770);
        const { get } = openSource({}, join(project, 'images'));
        const { path } = await get(await serveLayers(registry, { 'usr/a': 'a' }));
        expect([path, join(path, 'usr/a')].map((each) => statSync(each).gid)).to.eql(Array(2).fill(process.getgid()));
      }),
    );
  }

  it(
    "never lead the conversion to the host's files through a link",
    withStubRegistry(async (registry) => {
      const host = tempDir();
      writeFileSync(join(host, 'precious'), 'untouched');
      const name = await serveLayers(registry, {
        etc: linkTo(host),
        'etc/hosts': linkTo(join(host, 'precious')),
        'etc/resolv.conf': linkTo(join(host, 'made')),
        home: linkTo('/data/home'),
        var: linkTo(`../../../../../../../../..${host}`),
        root: linkTo('root'),
        '.singularity.d': linkTo(host),
        environment: linkTo('/nowhere'),
      });
      const { path } = await (await withApptainer()).get(name);
      expect(filesIn(host)).to.eql({ precious: 'untouched' });
      expect(readdirSync(host)).to.eql(['precious']);
      expect(realpathSync(join(path, 'home'))).to.equal(join(path, 'data/home'));
    }),
  );

  it(
    'may be plain or zstd, whatever their media type says',
    withStubRegistry(async (registry) => {
      const large = 'z'.repeat(300_000);
      const unpadded = (await tarOf({ plain: 'p' })).subarray(0, 513);
      const layers = [
        registry.add('application/vnd.docker.image.rootfs.diff.tar.zstd', zstd(await tarOf({ large }))),
        registry.add('application/vnd.oci.image.layer.v1.tar+gzip', unpadded),
        registry.layer(Buffer.alloc(0)),
      ];
      const { path } = await openSource().get(registry.tag(registry.image(layers)));
      expect(filesIn(path)).to.eql({ large, plain: 'p' });
    }),
  );

  it(
    'may hold several zstd frames, none of which may ask for a huge window',
    withStubRegistry(async (registry) => {
      const tar = await tarOf({ file: 'x'.repeat(1024) });
      const skippable = Buffer.from('502a4d1802000000ffff', 'hex');
      // A single segment of 1024 bytes, as one repeated byte.
      const repeated = Buffer.from('28b52ffd60000303200078', 'hex');
      const last = zstd(tar.subarray(1536));
      const pull = () => {
        const frames = Buffer.concat([skippable, zstd(tar.subarray(0, 512)), repeated, last]);
        const layer = registry.add('application/vnd.oci.image.layer.v1.tar+zstd', frames);
        return openSource().get(registry.tag(registry.image([layer])));
      };
      expect(filesIn((await pull()).path)).to.eql({ file: 'x'.repeat(1024) });
      const windowOfOneGibibyte = 20 << 3;
      last[5] = windowOfOneGibibyte;
      expect(await failureOf(pull())).to.include('window of more than 128 MiB');
    }),
  );

  it(
    'are refused past the limit of unpacking, before anything is converted, and not fetched again',
    withStubRegistry(async (registry) => {
      const layer = registry.layer(await tarOf({ zeros: Buffer.alloc(8 * 2 ** 20) }));
      const name = registry.tag(registry.image([layer]));
      const convert = () => Promise.reject(new Error('it was converted'));
      const { get, cache } = openSource({ maxBytes: 2 * 2 ** 20, convert });
      expect(await failureOf(get(name))).to.equal('the image unpacks to more than the limit of 2 MiB');
      expect(await failureOf(get(name))).to.include('unpacks to more');
      expect(registry.requestsFor(layer)).to.have.length(1);
      expect(readdirSync(join(cache, 'work'))).to.eql([]);
      expect(await failureOf(openSource({ maxUnpackedBytes: 2 ** 20, convert }).get(name))).to.include('of 1 MiB');
    }),
  );

  it(
    'are named when they are malformed',
    withStubRegistry(async (registry) => {
      const told = (...layers) => failureOf(openSource().get(registry.tag(registry.image(layers))));
      const whole = await tarOf({ file: 'x'.repeat(5000) });
      expect(await told(registry.layer(whole.subarray(0, 2048)))).to.include('layer 1 cannot be unpacked');
      expect(await told(registry.layer(Buffer.alloc(2048, 'not tar')))).to.include('layer 1 cannot be unpacked');
      expect(await told(registry.layer(await tarOf({ a: linkTo('a'), 'a/b': '' })))).to.include('loop of links');
      expect(await told(registry.add('application/vnd.cncf.helm.chart', whole))).to.include('not a container image');
    }),
  );
});

describe("an image's settings", () => {
  it(
    'give its volumes and stop signal, and an entrypoint of one empty word counts as none',
    withStubRegistry(async (registry) => {
      const config = { Entrypoint: [''], Cmd: ['run'], Volumes: { '/data/': {}, logs: {} }, StopSignal: 'SIGQUIT' };
      const name = registry.tag(registry.image([registry.layer(await tarOf({ file: '' }))], config));
      expect(await openSource().get(name)).to.deep.include({
        entrypoint: [],
        cmd: ['run'],
        volumes: ['/data', '/logs'],
        stopSignal: 'SIGQUIT',
      });
    }),
  );
});

describe('converting an image', () => {
  it(
    "unpacks a SIF file into a folder under the same limit, and follows none of its links to the host's files",
    withStubRegistry(async (registry) => {
      const [convert, host, root, work] = [await findTool('apptainer'), tempDir(), tempDir(), tempDir()];
      const serve = (file, repository) => {
        const layer = registry.add('application/vnd.sylabs.sif.layer.v1.sif', readFileSync(file));
        return registry.tag(registry.image([layer]), repository);
      };
      const busybox = await openSource({ convert }).get(serve((await testImages()).entrypoint.sif, 'busybox'));
      expect(busybox.cmd).to.eql(['from-cmd']);
      expect(readlinkSync(join(busybox.path, 'bin/sh'))).to.equal('busybox');

      mkdirSync(join(root, 'etc'));
      symlinkSync(join(host, 'made'), join(root, 'etc/resolv.conf'));
      symlinkSync(host, join(root, '.singularity.d'));
      writeFileSync(join(root, 'zeros'), Buffer.alloc(2 * 2 ** 20));
      execFileSync(join(dirname(convert), 'mksquashfs'), [root, join(work, 'odd'), '-p', 'null c 666 0 0 1 3']);
      const odd = serve(join(work, 'odd'), 'odd');
      expect(await failureOf(openSource({ convert, maxUnpackedBytes: 2 ** 20 }).get(odd))).to.include(
        'unpacks to more',
      );
      expect(statSync(join((await openSource({ convert }).get(odd)).path, 'zeros')).size).to.equal(2 * 2 ** 20);
      expect(readdirSync(host)).to.eql([]);
    }),
  );

  it(
    'caps the memory of a conversion that runs elsewhere',
    withStubRegistry(async (registry) => {
      const calls = [];
      const convert = (args, folder) => {
        calls.push(args);
        unpackOnly(args, folder);
      };
      await openSource({ format: 'sif', convert }).get(await registry.serve());
      expect(calls).to.eql([['build', '--disable-cache', '--mksquashfs-args=-mem 1G', 'image', 'oci:layout']]);
    }),
  );

  it(
    'keeps its limits with a program that lacks the option for them, and leaves no temporary file',
    withStubRegistry(async (registry) => {
      const [bin, tmpDirectory] = [tempDir(), tempDir()];
      const older = `#!/bin/sh
        case "$*" in *--mksquashfs-args*) { echo 'unknown flag: --mksquashfs-args'; seq 2000; } >&2; exit 1;; esac
        mkdir "$SINGULARITY_TMPDIR/root" && mksquashfs "$SINGULARITY_TMPDIR/root" image`;
      writeFileSync(join(bin, 'singularity'), older, { mode: 0o755 });
      writeFileSync(join(bin, 'mksquashfs'), '#!/bin/sh\necho "$*" > "$2"\n', { mode: 0o755 });
      const { get } = openSource({ format: 'sif', convert: join(bin, 'singularity'), tmpDirectory });
      const { path } = await get(await registry.serve());
      expect(readFileSync(path, 'utf8')).to.include(tmpDirectory).and.to.include('image -mem 1G -processors 2');
      expect(readdirSync(tmpDirectory)).to.eql([]);
    }),
  );
});
