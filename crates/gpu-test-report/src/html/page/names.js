// Shortens long names where they are like their siblings, so that what tells them apart stays in view.

/** Words end at punctuation, at a capital letter, and between a letter and a digit. */
const WORDS = /[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^]/gu;
/** A shorter stretch is not worth an ellipsis. */
const SHORTEST_SHARED = 8;

/** The words that all `names` have. @param {Iterable<string>} names */
function sharedWordsOf(names) {
  /** @type {Set<string> | undefined} */
  let shared;
  for (const name of names) {
    const own = name.match(WORDS) ?? [];
    shared = new Set(own.filter((word) => !shared || shared.has(word)));
  }
  return shared ?? new Set();
}

/**
 * A line that gives up its stretches of shared words first.
 * @param {string} classes @param {string} name @param {Set<string>} shared
 */
function shortened(classes, name, shared) {
  /** @type {{text: string, isShared: boolean}[]} */
  const stretches = [];
  for (const word of name.match(WORDS) ?? []) {
    const last = stretches.at(-1);
    // A short number may be shared by chance, as the 1 of `1-1` and `1-2` is.
    const isShared = shared.has(word) && !/^\d{1,2}$/.test(word);
    if (last?.isShared === isShared) last.text += word;
    else stretches.push({ text: word, isShared });
  }
  const spans = stretches.map(({ text, isShared }) =>
    el('span', text.length < SHORTEST_SHARED ? 'short' : isShared ? 'shared' : '', text));
  return el('span', `name ${classes}`, ...spans);
}

/** An id's file with its classes, its function, and that with its parameters. @param {string} id */
function partsOfId(id) {
  const [plain] = id.split('[', 1);
  const split = plain.includes('::') ? plain.lastIndexOf('::') + 2 : 0;
  return { owner: id.slice(0, split), test: plain, name: id.slice(split) };
}

/** Returns a function that shows a test's id on two lines. @param {Test[]} tests */
function idShortener(tests) {
  const fileOf = (/** @type {string} */ id) => id.split('::', 1)[0];
  const depthOf = (/** @type {string} */ owner) => owner.split('::').length;
  const byFile = groupBy(tests.map(({ id }) => id), fileOf);
  const sharedByFiles = sharedWordsOf([...byFile.keys()].map((file) => `${file}::`));
  /** @type {Map<string, Set<string>[]>} */
  const known = new Map();

  /** @param {string} id */
  function sharedFor(id) {
    const own = partsOfId(id);
    const near = (byFile.get(fileOf(id)) ?? []).map(partsOfId);
    const owners = new Set(near.map(({ owner }) => owner).filter((it) => depthOf(it) === depthOf(own.owner)));
    const variants = near.filter(({ test }) => test === own.test);
    const siblings = variants.length > 1 ? variants : near.filter(({ owner }) => owner === own.owner);
    const ofOwners = sharedWordsOf(owners);
    const fileWords = new Set(fileOf(id).match(WORDS));
    const isShared = (/** @type {string} */ word) => sharedByFiles.has(word) || !fileWords.has(word);
    return [new Set([...ofOwners].filter(isShared)), sharedWordsOf(siblings.map(({ name }) => name))];
  }

  return (/** @type {string} */ id) => {
    const { owner, test, name } = partsOfId(id);
    const shared = known.get(test) ?? sharedFor(id);
    known.set(test, shared);
    return el('span', 'id', shortened('dim', owner, shared[0]), shortened('', name, shared[1]));
  };
}
