import {
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { tempDir, testImages, together } from '../../support/index.js';
import { failureOf, openSource, withStubRegistry } from './stub-registry.js';

const recordOf = (image) => join(dirname(image), 'image.json');

/** By format and name: what is done to the image at a path. */
const DAMAGE = {
  sif: {
    removed: (image) => rmSync(image),
    'cut short': (image) => truncateSync(image, 100),
    'overwritten with zeros': (image) => writeFileSync(image, Buffer.alloc(readFileSync(image).length)),
    'without its record': (image) => rmSync(recordOf(image)),
    'with an empty record': (image) => writeFileSync(recordOf(image), ''),
    'with a record of another shape': (image) => writeFileSync(recordOf(image), '{"bytes":"many"}'),
  },
  directory: {
    removed: (image) => rmSync(image, { recursive: true }),
    'without one of its files': (image) => rmSync(join(image, 'file')),
    'with a file cut short': (image) => truncateSync(join(image, 'file'), 1),
  },
};

describe('the image cache', () => {
  const it = together(4);

  for (const [format, kinds] of Object.entries(DAMAGE)) {
    for (const [kind, damage] of Object.entries(kinds)) {
      it(
        `pulls a ${format} image again, to the same path, when it is found ${kind}`,
        withStubRegistry(async (registry) => {
          const name = await registry.serve({ file: 'content', other: 'more' });
          const { get, source } = openSource({ format });
          const { path } = await get(name);
          const read = () => readFileSync(format === 'sif' ? path : join(path, 'file'));
          const whole = read();
          damage(path);
          expect(await failureOf(get(name, { policy: 'Never' }))).to.include('is not present');
          expect((await get(name)).path).to.equal(path);
          expect(read()).to.eql(whole);
          await get(name);
          expect(source.statistics()).to.include({ pulls: 2, damagedImages: 1, cacheHits: 1, cachedImages: 1 });
        }),
      );
    }
  }

  it(
    'keeps an image that was only touched, and counts what it did',
    withStubRegistry(async (registry) => {
      const name = await registry.serve();
      const { get, source } = openSource({ format: 'sif' });
      const { path } = await get(name);
      utimesSync(path, new Date(0), new Date(0));
      await get(name);
      await failureOf(get(`${registry.host}/absent:1`));
      const cachedBytes = readFileSync(path).length;
      expect(source.statistics()).to.include({ pulls: 1, cacheHits: 1, failedPulls: 1, damagedImages: 0, cachedBytes });
    }),
  );

  it(
    'lets no damaged entry, grant or format file hold up a pull, and clears a damaged entry that no pod holds',
    withStubRegistry(async (registry) => {
      const { get, cache, holder } = openSource();
      const { path } = await get(await registry.serve(undefined, 'damaged'));
      const grants = readdirSync(join(cache, 'grants')).map((name) => join(cache, 'grants', name));
      const stray = join(cache, 'entries', 'stray');
      for (const file of [recordOf(path), join(cache, 'format.json'), stray, ...grants]) writeFileSync(file, '');
      await get(await registry.serve(undefined, 'second'));
      expect(existsSync(path), 'while a pod holds it').to.equal(true);
      rmSync(holder);
      await get(await registry.serve(undefined, 'third'));
      expect(existsSync(path)).to.equal(false);
      await get(`${registry.host}/damaged:1`);
    }),
  );

  it(
    'starts anew when the whole cache is purged',
    withStubRegistry(async (registry) => {
      const name = await registry.serve();
      const { get, cache } = openSource();
      await get(name);
      rmSync(cache, { recursive: true });
      expect(readFileSync(join((await get(name)).path, 'file'), 'utf8')).to.equal('content');
    }),
  );

  it('serves an entry that 0.1.0 made, until its files are purged', async () => {
    const cache = tempDir();
    cpSync(new URL('fixtures/image-cache-1', import.meta.url), cache, { recursive: true });
    const [entry] = readdirSync(join(cache, 'entries'));
    const image = join(cache, 'entries', entry, 'image');
    cpSync(join((await testImages()).busybox.directory, 'etc'), join(image, 'etc'), { recursive: true });
    const { get } = openSource({}, cache);
    expect(await get('localhost/kept:1', { policy: 'Never' })).to.include({ path: image, workingDir: '/etc' });
    for (const name of readdirSync(join(image, 'etc'))) rmSync(join(image, 'etc', name));
    expect(await failureOf(get('localhost/kept:1', { policy: 'Never' }))).to.include('is not present');
  });
});
