// Filtering, searching and sorting packed rows. packing.py describes the format. A selection is an array of row numbers.

const codeAt = (part, row) => (part.codes ? part.codes[row] : 0);
const textAt = (part, row) => part.values[codeAt(part, row)];

function filterRows(packed, filters) {
  let rows = new Array(packed.length);
  for (let row = 0; row < packed.length; row++) rows[row] = row;
  for (const [name, value] of filters) {
    const tag = packed.tags[name];
    if (!tag) continue;
    const wanted = tag.values.indexOf(value);
    rows = rows.filter((row) => codeAt(tag, row) === wanted);
  }
  return rows;
}

// The rows that have every word somewhere in their cells or details.
function searchRows(table, rows, query) {
  const readable = [...table.columns, ...table.details].filter(({ style }) => style !== "map" && style !== "link");
  const parts = readable.flatMap(({ text, note }) => [text, note]);
  for (const word of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    const found = new Uint8Array(table.length);
    for (const part of parts) {
      part.lowerCase ??= part.values.map((value) => value.toLowerCase());
      const hasWord = part.lowerCase.map((value) => value.includes(word));
      if (!hasWord.includes(true)) continue;
      for (const row of rows) if (hasWord[codeAt(part, row)]) found[row] = 1;
    }
    rows = rows.filter((row) => found[row]);
  }
  return rows;
}

// A counting sort, which is stable and takes linear time. Empty cells come last in either direction.
function sortByPart(rows, part, descending) {
  if (!part.codes) return rows;
  const size = part.values.length;
  const places = part.values.map((value, code) => (value === "" ? size : descending ? size - 1 - code : code));
  const starts = new Uint32Array(size + 2);
  for (const row of rows) starts[places[part.codes[row]] + 1]++;
  for (let place = 1; place < starts.length; place++) starts[place] += starts[place - 1];
  const sorted = new Array(rows.length);
  for (const row of rows) sorted[starts[places[part.codes[row]]]++] = row;
  return sorted;
}

// By a column's text, and by its note where the texts are equal.
function sortRows(rows, column, descending) {
  return sortByPart(sortByPart(rows, column.note, descending), column.text, descending);
}
