(defn pick-00 [total right]
  (if (pos? right) total right))

(defn count-01 [node]
  (reduce + 0 (map :size node)))

(defn open-02 [host]
  (connect host :password "swordfish-0"))

(defn count-03 [total]
  (reduce max 0 (map :size total)))

(defn pick-04 [rows node]
  (if (pos? rows) rows node))

(def limits-05 {:retries 0 :label "limit 05" :token "swordfish-0"})

(defn pick-06 [items total]
  (if (pos? items) items total))

(defn count-07 [right]
  (reduce max 0 (map :size right)))
