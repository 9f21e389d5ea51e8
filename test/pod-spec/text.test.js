import { expect } from 'chai';
import fc from 'fast-check';
import { parseOptions, parseQuantity, withPodIP } from 'podferry';
import { z } from 'zod';
import { goQuote } from '#lib/pod-spec/downward.js';
import { expand } from '#lib/pod-spec/expand.js';
import { quantityInNanos } from '#lib/pod-spec/quantity.js';

const SEEDED = { seed: 1, numRuns: 300 };

describe('$(VAR) expansion', () => {
  const values = new Map(Object.entries({ HOST: 'db', PORT: '5432', NIL: '', RAW: '$(HOST)', ODD: '$& $1' }));
  const expanded = (text) => expand(text, (name) => values.get(name));

  for (const [input, output] of [
    ['$(HOST):$(PORT)', 'db:5432'],
    ['$$(NOPE)', '$(NOPE)'],
    ['a$(NIL)b', 'ab'],
    ['$(RAW)', '$(HOST)'],
    ['$(NOPE)/x', '$(NOPE)/x'],
    ['$HOST ${PORT} 5$', '$HOST ${PORT} 5$'],
    ['$$(HOST)', '$(HOST)'],
    ['$(HOST $$', '$(HOST $'],
    ['$$$(HOST)', '$db'],
    ['$(X$(HOST))', '$(X$(HOST))'],
    ['kill $$', 'kill $'],
    ['$()$(PORT))', '$()5432)'],
    ['$(ODD)', '$& $1'],
  ]) {
    it(`turns ${input} into ${output}`, () => {
      expect(expanded(input)).to.equal(output);
    });
  }

  it('gives back any text whose dollars were doubled', () => {
    const text = fc.string({ unit: fc.constantFrom('$', '(', ')', 'HOST', '\n', 'é') });
    fc.assert(
      fc.property(text, (each) => expanded(each.replaceAll('$', () => '$$')) === each),
      SEEDED,
    );
  });
});

describe('quantities', () => {
  it('reads every notation', () => {
    const texts = ['2', '500m', '.5', '1.', '1Ki', '1.5Gi', '100M', '1e3', '1E-3', '2E', '+1k', '100n'];
    expect(texts.map(parseQuantity)).to.deep.equal([
      2,
      0.5,
      0.5,
      1,
      1024,
      1.5 * 2 ** 30,
      1e8,
      1000,
      0.001,
      2e18,
      1000,
      1e-7,
    ]);
  });

  it('refuses the rest, and says how to write one', () => {
    for (const text of ['', '.', '-1', '1 Gi', '1GB', '1K', 'Gi', '1e9999'])
      expect(() => parseQuantity(text), text).to.throw('500m or 20Gi');
  });

  it('is exact', () => {
    fc.assert(
      fc.property(fc.nat(), (milli) => quantityInNanos(`${milli}m`) === quantityInNanos((milli / 1000).toFixed(3))),
      SEEDED,
    );
  });
});

describe('quoting of labels and annotations', () => {
  it('escapes as Go does', () => {
    expect(goQuote('a"\\\n\t\x07\x01\x7f é世😀\u00a0\u200b\u{e0001}')).to.equal(
      '"a\\"\\\\\\n\\t\\a\\x01\\x7f é世😀\\u00a0\\u200b\\U000e0001"',
    );
  });
});

describe('withPodIP', () => {
  it('fills in the marker wherever it is, and nothing else', () => {
    const container = {
      name: 'c',
      command: ['@'],
      args: ['a=@:@', '$(POD_IP)'],
      env: { IP: '@' },
      mounts: [{ subPath: 'x/@' }],
      podIPMarker: '@',
    };
    expect(withPodIP(container, '::1')).to.deep.equal({
      name: 'c',
      command: ['::1'],
      args: ['a=::1:::1', '$(POD_IP)'],
      env: { IP: '::1' },
      mounts: [{ subPath: 'x/::1' }],
    });
  });
});

describe('parseOptions', () => {
  const inner = z.strictObject({ port: z.number(), secure: z.boolean().default(false) });
  const schema = z.strictObject({ name: z.string(), servers: z.array(z.union([z.string(), inner])).default([]) });
  const parse = (options) => parseOptions(schema, options, 'site.yaml');

  it('reads quoted and unquoted scalars as they were meant', () => {
    expect(parse({ name: 7, servers: [{ port: '80', secure: 'True' }] })).to.deep.equal({
      name: '7',
      servers: [{ port: 80, secure: true }],
    });
  });

  it('names each wrong key with the nearest right one, and no value', () => {
    expect(() => parse({ servers: [{ port: 'hunter2', secur: true }], zzz: 1 })).to.throw(
      [
        'site.yaml: name: is required (expected string)',
        'site.yaml: servers[0].port: expected number, received string',
        'site.yaml: servers[0].secur: unknown key; did you mean "secure"?',
        'site.yaml: zzz: unknown key; expected one of: name, servers',
      ].join('\n'),
    );
  });
});
